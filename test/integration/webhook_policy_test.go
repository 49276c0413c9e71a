//go:build integration

package integration

import (
	"bytes"
	"context"
	"testing"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/lifespan"
	"github.com/nodesteward/nodesteward/test/lab"
)

const policyStamp = `{"metadata":{"annotations":{"` + departure.StampAnnotation + `":"{}"}}}`

func TestPolicyConfinesTheWebhookToWhatItWrites(t *testing.T) {
	t.Parallel()
	const (
		tolerate    = `{"op":"add","path":"/spec/tolerations/-","value":{"key":"` + lifespan.DefaultTaintKey + `","operator":"Exists"}}`
		tolerateAll = `{"op":"add","path":"/spec/tolerations/-","value":{"operator":"Exists"}}`
		inTemplate  = `{"op":"add","path":"/spec/template/spec/tolerations","value":[{"key":"` + lifespan.DefaultTaintKey + `","operator":"Exists"}]}`
	)
	for values, enforces := range map[string]bool{"dryRun=false": false, "webhook.enabled=true,lifespan.mode=enforce": true} {
		t.Run(values, func(t *testing.T) {
			s := newScene(t)
			policyTarget(s, "target", lab.OnNode(s.node("a")))
			s.daemonSet("logs")
			manifest, name := webhookChart(s, s.namespace, values), s.namespace+"-nodesteward-webhook"
			must(t, s.Apply(s.ctx, bytes.NewReader(manifest), "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"))
			configuration := webhookRendered[registrationv1.ValidatingWebhookConfiguration](s, manifest, "ValidatingWebhookConfiguration")
			for i := range configuration.Webhooks {
				configuration.Webhooks[i].NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{"none": "such"}}
			}
			configurations := s.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations()
			_, err := configurations.Create(s.ctx, configuration, metav1.CreateOptions{})
			must(t, err)
			t.Cleanup(func() { must(t, configurations.Delete(context.WithoutCancel(s.ctx), name, metav1.DeleteOptions{})) })

			token, err := s.Client.CoreV1().ServiceAccounts(s.namespace).CreateToken(s.ctx, name, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
			must(t, err)
			client, dryRun := chartClient(s, token.Status.Token), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}}
			pods := policyPods{s, client.CoreV1().Pods(s.namespace)}
			s.eventually("the policy", func() error { return policyDenied(pods.patch("target", policySetMark)) })
			expect := func(patch string, allowed bool, err error) {
				t.Helper()
				if !allowed {
					err = policyDenied(err)
				}
				if err != nil {
					t.Errorf("%s: %v", patch, err)
				}
			}

			for patch, allowed := range map[string]bool{
				policyStamp: true, `{"metadata":{"annotations":{"` + lifespan.RefusedAnnotation + `":"why"}}}`: enforces,
				`{"spec":{"containers":[{"name":"app","image":"example.invalid/other"}]}}`: false, `{"spec":{"activeDeadlineSeconds":1}}`: false,
				`{"metadata":{"labels":{"app":"database"}}}`: false, `{"metadata":{"annotations":null}}`: false,
				`{"metadata":{"finalizers":null}}`: false, `{"metadata":{"generateName":"other-"}}`: false,
			} {
				expect(patch, allowed, pods.patch("target", patch))
			}
			for patch, allowed := range map[string]bool{tolerate: enforces, tolerateAll: false} {
				_, err := pods.pods.Patch(s.ctx, "target", types.JSONPatchType, []byte("["+patch+"]"), dryRun)
				expect(patch, allowed, err)
			}
			for patch, allowed := range map[string]bool{
				`{"op":"add","path":"/webhooks/1/clientConfig/caBundle","value":"YQ=="}`:          true,
				`{"op":"replace","path":"/webhooks/1/clientConfig/service/name","value":"other"}`: false,
				`{"op":"replace","path":"/webhooks/1/rules/0/resources","value":["secrets"]}`:     false,
				`{"op":"replace","path":"/webhooks/0/failurePolicy","value":"Fail"}`:              false,
				`{"op":"remove","path":"/webhooks/0/matchConditions"}`:                            false, `{"op":"remove","path":"/webhooks/0"}`: false,
			} {
				_, err := client.AdmissionregistrationV1().ValidatingWebhookConfigurations().Patch(s.ctx, name, types.JSONPatchType, []byte("["+patch+"]"), dryRun)
				expect(patch, allowed, err)
			}
			if !enforces {
				return
			}
			for patch, allowed := range map[string]bool{
				inTemplate: true, `{"op":"replace","path":"/spec/template/spec/containers/0/image","value":"other"}`: false,
				`{"op":"add","path":"/spec/template/metadata/labels/new","value":""}`: false, `{"op":"add","path":"/spec/minReadySeconds","value":9}`: false,
			} {
				_, err := client.AppsV1().DaemonSets(s.namespace).Patch(s.ctx, "logs", types.JSONPatchType, []byte("["+patch+"]"), dryRun)
				expect(patch, allowed, err)
			}
		})
	}
}

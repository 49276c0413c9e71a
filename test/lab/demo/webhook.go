package demo

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"github.com/nodesteward/nodesteward/internal/lifespan"
	"github.com/nodesteward/nodesteward/test/lab"
)

// startWebhook runs `nodesteward webhook`, and waits until the API server calls it for new pods.
func startWebhook(ctx context.Context, c *lab.Cluster) error {
	ip := lab.LoopbackIP()
	address, err := lab.FreeAddress(ip)
	if err != nil {
		return err
	}
	certificate, key, err := cert.GenerateSelfSignedCertKey(ip, nil, nil)
	if err != nil {
		return err
	}
	file := filepath.Join(c.Dir, "webhook")
	if err := errors.Join(os.WriteFile(file+".crt", certificate, 0o600), os.WriteFile(file+".key", key, 0o600)); err != nil {
		return err
	}
	cmd, err := lab.Command(c.Dir, "webhook", "--kubeconfig="+c.Kubeconfig, "--listen="+address,
		"--metrics-listen="+lab.LoopbackIP()+":0", "--tls-cert-file="+file+".crt", "--tls-key-file="+file+".key")
	if err != nil {
		return err
	}
	process, err := c.StartProcess(cmd, file+".log")
	if err != nil {
		return err
	}

	_, err = c.Client.AdmissionregistrationV1().MutatingWebhookConfigurations().Create(ctx, &registrationv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "nodesteward"},
		Webhooks: []registrationv1.MutatingWebhook{{
			Name:         "pods.nodesteward.dev",
			ClientConfig: registrationv1.WebhookClientConfig{URL: new("https://" + address + "/mutate/pods"), CABundle: certificate},
			Rules: []registrationv1.RuleWithOperations{{
				Operations: []registrationv1.OperationType{registrationv1.Create},
				Rule:       registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
			}},
			FailurePolicy: new(registrationv1.Ignore), SideEffects: new(registrationv1.SideEffectClassNone),
			AdmissionReviewVersions: []string{"v1"},
		}},
	}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	return process.WaitUntil(ctx, "the webhook", func() error {
		pod, err := c.Client.CoreV1().Pods(namespace).Create(ctx, lab.Pod("probe"), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err != nil {
			return err
		}
		tolerates := slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool { return t.Key == lifespan.DefaultTaintKey })
		return lab.Want(tolerates, "a new pod gets no toleration")
	})
}

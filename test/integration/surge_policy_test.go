//go:build integration

package integration

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/nodesteward/nodesteward/internal/surge"
	"github.com/nodesteward/nodesteward/test/lab"
)

const (
	policySetMark    = `{"metadata":{"annotations":{"` + surge.MarkAnnotation + `":"{}"}}}`
	policyRemoveMark = `{"metadata":{"annotations":{"` + surge.MarkAnnotation + `":null}}}`
)

func policyAddOwner(apiVersion, kind string) string {
	return fmt.Sprintf(`{"metadata":{"ownerReferences":[{"apiVersion":%q,"kind":%q,"name":"web","uid":"added"}]}}`, apiVersion, kind)
}

// policyPods makes dry runs with one account's token.
type policyPods struct {
	*scene
	pods typedcorev1.PodInterface
}

func (p policyPods) patch(name, patch string, subresource ...string) error {
	_, err := p.pods.Patch(p.ctx, name, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}}, subresource...)
	return err
}

func (p policyPods) delete(name string) error {
	return p.pods.Delete(p.ctx, name, metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}})
}

// policyDenied tells the policy's refusal from RBAC's.
func policyDenied(err error) error {
	return lab.Want(apierrors.IsForbidden(err) && strings.Contains(err.Error(), "ValidatingAdmissionPolicy"), "the policy does not refuse it: %v", err)
}

// policyTarget runs a pod that has one of each thing that must stay as it is.
func policyTarget(s *scene, name string, options ...lab.PodOption) {
	pod := lab.Pod(name, append(options, lab.Annotation("team", "a"))...)
	pod.Finalizers = []string{"example.com/keep"}
	// No controller knows this API group, so none collects the pod.
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "example.com/v1", Kind: "ReplicaSet", Name: "foreign", UID: "foreign"}}
	_, err := s.RunPod(s.ctx, s.namespace, pod)
	must(s.t, err)
	s.t.Cleanup(func() {
		_, err := s.Client.CoreV1().Pods(s.namespace).Patch(context.WithoutCancel(s.ctx), name, types.MergePatchType,
			[]byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
		must(s.t, err)
	})
}

// wantOnlyOwnerAndMark tries every kind of change on a policyTarget.
func (p policyPods) wantOnlyOwnerAndMark(name string) {
	for _, patch := range []string{policySetMark, policyRemoveMark, policyAddOwner("apps/v1", "Deployment"), policyAddOwner("apps/v1", "ReplicaSet"),
		policyAddOwner("argoproj.io/v1alpha1", "Rollout"), `{"metadata":{"annotations":{"karpenter.sh/do-not-disrupt":"1m"}}}`} {
		if err := p.patch(name, patch); err != nil {
			p.t.Errorf("%s: %v", patch, err)
		}
	}
	for _, patch := range []string{
		`{"spec":{"containers":[{"name":"app","image":"example.invalid/other"}]}}`,
		`{"metadata":{"annotations":{"` + surge.MarkAnnotation + `":"{}"}},"spec":{"activeDeadlineSeconds":1}}`,
		`{"metadata":{"labels":{"app":"database"}}}`, `{"metadata":{"labels":{"new":""}}}`, `{"metadata":{"labels":null}}`,
		`{"metadata":{"annotations":{"team":"b"}}}`, `{"metadata":{"annotations":{"new":""}}}`, `{"metadata":{"annotations":null}}`,
		`{"metadata":{"annotations":{"` + surge.OptOutAnnotation + `":"false"}}}`,
		`{"metadata":{"finalizers":["example.com/more"]}}`, `{"metadata":{"finalizers":null}}`, `{"metadata":{"generateName":"other-"}}`,
		policyStamp, policyAddOwner("apps/v1", "DaemonSet"), policyAddOwner("example.com/v1", "Deployment"), `{"metadata":{"ownerReferences":null}}`,
		`{"metadata":{"ownerReferences":[{"uid":"foreign","apiVersion":"apps/v1"}]}}`,
	} {
		if err := policyDenied(p.patch(name, patch)); err != nil {
			p.t.Errorf("%s: %v", patch, err)
		}
	}
}

func TestPolicyLetsAnAgentChangeOnlyTheOwnerAndTheMarkOfItsPods(t *testing.T) {
	s := newScene(t)
	own, other := s.node("own"), s.node("other")
	policyTarget(s, "own", lab.OnNode(own))
	s.pod("other", lab.OnNode(other), lab.Annotation(surge.MarkAnnotation, "{}"))
	s.deployment("web", 1, lab.OnNode(own))
	token, err := own.AgentToken(s.ctx, s.namespace)
	must(t, err)
	agent := policyPods{s, chartClient(s, token).CoreV1().Pods(s.namespace)}
	s.eventually("the policy", func() error { return policyDenied(agent.delete("other")) })

	agent.wantOnlyOwnerAndMark("own")
	for _, patch := range []string{policySetMark, policyRemoveMark, policyAddOwner("apps/v1", "Deployment")} {
		if err := policyDenied(agent.patch("other", patch)); err != nil {
			t.Errorf("on another node, %s: %v", patch, err)
		}
	}
	// The API server takes these from a patch of the status too.
	for _, patch := range []string{`{"metadata":{"annotations":{"team":"b"}}}`, `{"metadata":{"finalizers":null}}`} {
		if err := policyDenied(agent.patch("own", patch, "status")); err != nil {
			t.Errorf("through the status, %s: %v", patch, err)
		}
	}
	web := own.Run("web").Pod.Name
	for _, patch := range []string{policySetMark, policyRemoveMark, `{"metadata":{"ownerReferences":null}}`} {
		_, err := agent.pods.Patch(s.ctx, web, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{})
		must(t, err)
	}
}

// policyInstallCleanup installs a release's accounts and policies, and waits until the cleanup's are in force.
func policyInstallCleanup(s *scene, node *lab.Node) (manifest []byte, cleanup policyPods) {
	manifest = webhookChart(s, s.namespace)
	must(s.t, s.Apply(s.ctx, bytes.NewReader(manifest), "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"))
	token, err := s.Client.CoreV1().ServiceAccounts(s.namespace).CreateToken(s.ctx, s.namespace+"-nodesteward-cleanup",
		&authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	must(s.t, err)
	cleanup = policyPods{s, chartClient(s, token.Status.Token).CoreV1().Pods(s.namespace)}
	s.pod("unmarked", lab.OnNode(node))
	s.eventually("the cleanup's policy", func() error { return policyDenied(cleanup.delete("unmarked")) })
	return manifest, cleanup
}

func TestPolicyConfinesTheCleanupToMarkedPods(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	policyTarget(s, "marked", lab.OnNode(node), lab.Annotation(surge.MarkAnnotation, "damaged"))
	_, cleanup := policyInstallCleanup(s, node)

	cleanup.wantOnlyOwnerAndMark("marked")
	must(t, cleanup.delete("marked"))
	for _, patch := range []string{policySetMark, policyAddOwner("apps/v1", "Deployment")} {
		if err := policyDenied(cleanup.patch("unmarked", patch)); err != nil {
			t.Errorf("without the mark, %s: %v", patch, err)
		}
	}
	if err := cleanup.patch("marked", `{"status":{"message":"leaving"}}`, "status"); !apierrors.IsForbidden(err) {
		t.Errorf("a write of the status gives %v", err)
	}
}

package cleanup

import (
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"github.com/nodesteward/nodesteward/internal/surge"
	"github.com/nodesteward/nodesteward/test/lab/kubefake"
)

var errForbidden = apierrors.NewForbidden(corev1.Resource("pods"), "", errors.New("no rule allows it"))

func TestPodsThatCannotBeListedAreAFailure(t *testing.T) {
	for name, err := range map[string]error{"forbidden": errForbidden, "an outage": errors.New("etcd is down")} {
		api := kubefake.New(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}})
		api.PrependReactor("list", "pods", func(action clienttesting.Action) (bool, runtime.Object, error) {
			return action.GetNamespace() == metav1.NamespaceAll, nil, err
		})
		report := newCleaner(api).Run(t.Context())
		if text := printed(t, report); !report.Failed() || !strings.Contains(text, "cannot look for surged pods") {
			t.Errorf("%s:\n%s", name, text)
		}
	}
}

func TestARefusedPodIsAFailureAndTheOthersAreStillUndone(t *testing.T) {
	marked := func(name string, owners ...metav1.OwnerReference) *corev1.Pod {
		return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
			Namespace: "shop", Name: name, OwnerReferences: owners, Annotations: map[string]string{surge.MarkAnnotation: "{"},
		}}
	}
	api := kubefake.New(marked("a"), marked("b"), marked("c", metav1.OwnerReference{APIVersion: "apps/v1", Kind: "Deployment", Controller: new(true)}),
		&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "unmarked"}})
	api.PrependReactor("patch", "pods", func(action clienttesting.Action) (bool, runtime.Object, error) {
		return action.(clienttesting.PatchAction).GetName() == "a", nil, errForbidden
	})
	report := newCleaner(api).Run(t.Context())
	want := "pod/shop/a: FAILED: give shop/a back to its controller: " + errForbidden.Error() + "\n" +
		"pod/shop/b: removed annotation nodesteward.dev/surged\npod/shop/c: removed the pod\n"
	if got := printed(t, report); got != want || !report.Failed() {
		t.Errorf("got:\n%s", got)
	}
	if _, err := api.Pods("shop").Get(t.Context(), "c", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("the pod that no ReplicaSet can take back gives %v", err)
	}
}

package eviction

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestExplain(t *testing.T) {
	pods := corev1.Resource("pods")
	because := func(err *apierrors.StatusError, cause metav1.CauseType, message string) error {
		err.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: cause, Message: message}}
		return err
	}
	for name, test := range map[string]struct {
		err  error
		want Refusal
	}{
		"gone":        {apierrors.NewNotFound(pods, "a"), Refusal{Gone: true}},
		"another UID": {apierrors.NewConflict(pods, "a", errors.New("Precondition failed: UID in precondition: 1, UID in object meta: 2")), Refusal{Gone: true}},
		"contended budget": {
			apierrors.NewConflict(policyv1.Resource("poddisruptionbudgets"), "web", errors.New("the object has been modified")),
			Refusal{Reason: "has been modified"},
		},
		"closed budget": {
			because(apierrors.NewTooManyRequests("no", 0), policyv1.DisruptionBudgetCause, "The disruption budget web needs 2 healthy pods"),
			Refusal{Reason: "the disruption budget web needs 2"},
		},
		"stale budget": {
			because(apierrors.NewTooManyRequests("no", 10), policyv1.DisruptionBudgetCause, "The disruption budget web is still being processed"),
			Refusal{Reason: "budget web is still", RetryAfter: 10 * time.Second},
		},
		"negative allowance": {
			because(apierrors.NewForbidden(pods, "a", errors.New("no")), policyv1.DisruptionBudgetCause, "The disruption budget web does not allow evicting"),
			Refusal{Reason: "budget web does not allow"},
		},
		"namespace going": {
			because(apierrors.NewForbidden(pods, "a", errors.New("no")), corev1.NamespaceTerminatingCause, ""),
			Refusal{Reason: "namespace", Futile: true},
		},
		"two budgets": {apierrors.NewInternalError(errors.New("This pod has more than one PodDisruptionBudget")), Refusal{Reason: "more than one disruption budget"}},
		"denied":      {apierrors.NewForbidden(pods, "a", errors.New("RBAC")), Refusal{Reason: "forbidden"}},
		"timeout":     {fmt.Errorf("post: %w", context.DeadlineExceeded), Refusal{Reason: "did not answer"}},
	} {
		t.Run(name, func(t *testing.T) {
			got := Explain(test.err)
			if strings.Contains(got.Reason, test.want.Reason) {
				got.Reason = test.want.Reason
			}
			if got != test.want {
				t.Errorf("got %+v, want %+v", got, test.want)
			}
		})
	}
}

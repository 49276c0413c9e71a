package eviction

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// ReplacedMessage is in the answer of nodesteward's own webhook when the pod's name belongs to a newer pod.
// The API server passes a webhook's code and text on as they are.
const ReplacedMessage = "has been replaced"

// Refusal is an eviction's error, understood.
type Refusal struct {
	Reason string
	// Gone is set if the pod no longer exists. Only the watch or a list confirms it.
	Gone bool
	// Futile is set if the pod's namespace is being deleted, which refuses evictions but removes the pod itself.
	Futile bool
	// RetryAfter is the pause that the server asked for, if any.
	RetryAfter time.Duration
}

// Explain reads the error of Evict or Delete.
func Explain(err error) Refusal {
	r := Refusal{Reason: err.Error()}
	if seconds, asked := apierrors.SuggestsClientDelay(err); asked {
		r.RetryAfter = time.Duration(seconds) * time.Second
	}
	budget, byBudget := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause)
	switch {
	case byBudget && budget.Message != "":
		// The message names the budget and its figures.
		r.Reason = strings.ToLower(budget.Message[:1]) + budget.Message[1:]
	case apierrors.IsNotFound(err):
		r.Gone = true
	case apierrors.IsConflict(err):
		// This is also the answer when others keep changing the budget, so it is no proof that the pod is gone.
		r.Gone = strings.Contains(r.Reason, "UID in") || strings.Contains(r.Reason, ReplacedMessage)
	case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		r.Reason, r.Futile = "its namespace is being deleted", true
	case strings.Contains(r.Reason, "more than one PodDisruptionBudget"):
		r.Reason = "more than one disruption budget selects it, so it can never be evicted"
	case errors.Is(err, context.DeadlineExceeded):
		r.Reason = "the API server did not answer in time"
	default:
		r.Reason = fmt.Sprintf("eviction failed: %.300s", r.Reason)
	}
	return r
}

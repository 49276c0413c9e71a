package webhook

import (
	"context"
	"fmt"
	"net/http"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/nodesteward/nodesteward/internal/eviction"
)

// nodeClaim is where the API server puts the node of the pod that a token is bound to, from Kubernetes 1.30.
const nodeClaim = "authentication.kubernetes.io/node-name"

// reviewEviction denies an agent's eviction of a pod on another node. An admission policy
// cannot do that, because an Eviction does not say where its pod runs.
func (w *Webhook) reviewEviction(ctx context.Context, review *admissionv1.AdmissionRequest) (decision, error) {
	if w.config.AgentUser == "" || review.UserInfo.Username != w.config.AgentUser {
		return decision{}, nil
	}
	var asked policyv1.Eviction
	if err := decode(review, "Eviction", &asked); err != nil {
		return decision{}, err
	}
	claim := review.UserInfo.Extra[nodeClaim]
	if len(claim) != 1 {
		return decision{}, fmt.Errorf("the token of %s names no node", w.config.AgentUser)
	}

	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	pod, err := w.api.Pods(review.Namespace).Get(ctx, review.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return decision{}, nil
	case err != nil:
		return decision{}, fmt.Errorf("read pod %s/%s: %w", review.Namespace, review.Name, err)
	case pod.Spec.NodeName == claim[0]:
		return decision{}, nil
	}
	// A StatefulSet may already have put a pod of the same name elsewhere. A conflict tells the agent that the old pod is gone.
	if namesOtherPod(asked.DeleteOptions, pod) {
		return deny(http.StatusConflict, fmt.Sprintf("pod %s/%s %s", pod.Namespace, pod.Name, eviction.ReplacedMessage)), nil
	}
	why := fmt.Sprintf("the agent of node %s may not evict pod %s/%s, which is not on that node", claim[0], pod.Namespace, pod.Name)
	return deny(http.StatusForbidden, why), nil
}

func namesOtherPod(options *metav1.DeleteOptions, pod *corev1.Pod) bool {
	return options != nil && options.Preconditions != nil && ptr.Deref(options.Preconditions.UID, pod.UID) != pod.UID
}

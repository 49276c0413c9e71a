package webhook

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodesteward/nodesteward/internal/lifespan"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// request is what a pod has asked for.
type request struct {
	asked bool
	days  lifespan.Days
	// refusal says why the pod may not ask for that.
	refusal error
}

// reviewPod gives a new pod its tolerations, and checks a request that an existing pod changes.
func (w *Webhook) reviewPod(ctx context.Context, review *admissionv1.AdmissionRequest) (decision, error) {
	var pod corev1.Pod
	if err := decode(review, kindPod, &pod); err != nil {
		return decision{}, err
	}
	if w.config.Mode == lifespan.Off || isExempt(&pod) {
		return decision{}, nil
	}
	isNew := review.Operation == admissionv1.Create
	if !isNew {
		var old metav1.PartialObjectMetadata
		if err := json.Unmarshal(review.OldObject.Raw, &old); err != nil {
			return decision{}, fmt.Errorf("read the old Pod: %w", err)
		}
		// Refusing an update for a label that was already there could leave a finalizer stuck.
		if !w.requestChanged(old.Labels, pod.Labels) {
			return decision{}, nil
		}
	}

	req, err := w.readRequest(ctx, review.Namespace, pod.Labels)
	switch {
	case req.refusal != nil:
		return deny(http.StatusForbidden, req.refusal.Error()), nil
	case isNew:
		return w.schedulingPatch(&pod.Spec, req), err
	default:
		warning := fmt.Sprintf("changing the label %s changes the pod's promise, but not which nodes it can run on",
			w.config.Policy.RequestLabel)
		return decision{warning: warning}, err
	}
}

// isExempt reports whether the webhook leaves a pod unchanged. A DaemonSet's pod must keep exactly
// its template's tolerations, because the agent reads them to see whether it can enforce.
func isExempt(pod *corev1.Pod) bool {
	return hasSkipLabel(pod.Labels) || workload.BelongsToNode(pod)
}

func hasSkipLabel(labels map[string]string) bool {
	_, skip := labels[lifespan.SkipLabel]
	return skip
}

func (w *Webhook) requestChanged(before, after map[string]string) bool {
	was, had := before[w.config.Policy.RequestLabel]
	is, has := after[w.config.Policy.RequestLabel]
	return has && (!had || is != was || hasSkipLabel(before))
}

// readRequest parses and checks a pod's request. An error means that the namespace could not be read.
// The request is then granted, because the webhook fails open.
func (w *Webhook) readRequest(ctx context.Context, namespace string, podLabels map[string]string) (request, error) {
	var req request
	req.days, req.asked, req.refusal = w.config.Policy.Request(podLabels)
	selector := w.config.Namespaces
	if !req.asked || req.refusal != nil || selector == nil || selector.Empty() {
		return req, nil
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	found, err := w.api.Namespaces().Get(ctx, namespace, metav1.GetOptions{})
	if err != nil {
		return req, fmt.Errorf("read namespace %s: %w", namespace, err)
	}
	if !selector.Matches(labels.Set(found.Labels)) {
		req.refusal = fmt.Errorf("label %s is not allowed in namespace %s: only in namespaces that match %q",
			w.config.Policy.RequestLabel, namespace, selector)
	}
	return req, nil
}

func (w *Webhook) schedulingPatch(spec *corev1.PodSpec, req request) decision {
	d := decision{patch: w.tolerate(spec, req)}
	if req.days == 0 {
		return d
	}
	if w.config.Affinity || w.config.Mode == lifespan.Label {
		d.patch = append(d.patch, preferNodes(spec, lifespan.Affinity(req.days))...)
	}
	if policy := w.config.Policy; policy.ToleratesAnyInMode(spec, w.config.Mode) {
		d.warning = fmt.Sprintf("the pod tolerates every value of the taint %s, so %s does not keep it off old nodes",
			policy.TaintKey, policy.RequestLabel)
	}
	return d
}

// tolerate treats a pod whose request is refused as one that made none. Under Report there is no taint to tolerate.
func (w *Webhook) tolerate(spec *corev1.PodSpec, req request) patch {
	if w.config.Mode == lifespan.Report {
		return nil
	}
	wanted := []corev1.Toleration{w.config.Policy.AnyValue()}
	if req.asked && req.refusal == nil {
		wanted = w.config.Policy.AtLeast(req.days)
	}
	return appendMissing("/spec/tolerations", spec.Tolerations, wanted...)
}

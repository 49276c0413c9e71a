package webhook

import (
	"context"
	"slices"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/lifespan"
)

const (
	kindPod        = "Pod"
	kindDaemonSet  = "DaemonSet"
	kindDeployment = "Deployment"
)

// templated is the part that a DaemonSet and a Deployment have in common.
type templated struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		Template corev1.PodTemplateSpec `json:"template"`
	} `json:"spec"`
}

func (w *Webhook) reviewWorkload(_ context.Context, review *admissionv1.AdmissionRequest) (decision, error) {
	kind := kindDaemonSet
	if review.Kind.Kind == kindDeployment {
		kind = kindDeployment
	}
	var object templated
	if err := decode(review, kind, &object); err != nil {
		return decision{}, err
	}
	object.Metadata.Namespace = review.Namespace
	return decision{patch: w.tolerateInTemplate(kind, &object.Metadata, &object.Spec.Template)}, nil
}

// tolerateInTemplate adds the toleration to templates, where patching pods is not enough. A DaemonSet's controller
// creates no pod for a node that the template does not tolerate. And cluster DNS must be able
// to start while the webhook is down. The change rolls the pods, so it is made only under Enforce.
func (w *Webhook) tolerateInTemplate(kind string, meta *metav1.ObjectMeta, template *corev1.PodTemplateSpec) patch {
	policy := w.config.Policy
	if w.config.Mode != lifespan.Enforce || hasSkipLabel(meta.Labels) || policy.ToleratesAny(&template.Spec) {
		return nil
	}
	if _, asks := template.Labels[policy.RequestLabel]; kind == kindDeployment && (asks || !isSystemCritical(meta, template)) {
		return nil
	}
	return appendMissing("/spec/template/spec/tolerations", template.Spec.Tolerations, policy.AnyValue())
}

func isSystemCritical(meta *metav1.ObjectMeta, template *corev1.PodTemplateSpec) bool {
	return meta.Namespace == metav1.NamespaceSystem &&
		slices.Contains([]string{"system-cluster-critical", "system-node-critical"}, template.Spec.PriorityClassName)
}

package doctor

import (
	"fmt"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
)

// webhook is a mutating or a validating webhook. The fields that matter here are common to both.
type webhook struct {
	configuration Object
	admissionv1.ValidatingWebhook
}

func validatingWebhooks(c *admissionv1.ValidatingWebhookConfiguration) []webhook {
	var hooks []webhook
	for _, h := range c.Webhooks {
		hooks = append(hooks, webhook{objectOf("ValidatingWebhookConfiguration", c), h})
	}
	return hooks
}

func mutatingWebhooks(c *admissionv1.MutatingWebhookConfiguration) []webhook {
	var hooks []webhook
	for _, h := range c.Webhooks {
		hooks = append(hooks, webhook{objectOf("MutatingWebhookConfiguration", c), admissionv1.ValidatingWebhook{
			Name: h.Name, ClientConfig: h.ClientConfig, Rules: h.Rules, FailurePolicy: h.FailurePolicy,
			NamespaceSelector: h.NamespaceSelector, ObjectSelector: h.ObjectSelector, MatchConditions: h.MatchConditions,
		}})
	}
	return hooks
}

// gatesPods reports whether the webhook, when it is down, stops pods from being created.
func (w webhook) gatesPods() bool {
	if ptr.Deref(w.FailurePolicy, admissionv1.Fail) != admissionv1.Fail {
		return false
	}
	return slices.ContainsFunc(w.Rules, func(r admissionv1.RuleWithOperations) bool {
		return containsAny(r.Operations, admissionv1.Create, admissionv1.OperationAll) &&
			containsAny(r.APIGroups, "", "*") && containsAny(r.APIVersions, "v1", "*") &&
			containsAny(r.Resources, "pods", "pods/*", "*", "*/*") &&
			ptr.Deref(r.Scope, admissionv1.AllScopes) != admissionv1.ClusterScope
	})
}

func containsAny[T comparable](list []T, wanted ...T) bool {
	return slices.ContainsFunc(list, func(item T) bool { return slices.Contains(wanted, item) })
}

// covered returns those of the pods that the webhook's selectors match.
func (s *snapshot) covered(w webhook, pods []*pod) []*pod {
	namespaceSelector, objectSelector := selectorOf(w.NamespaceSelector), selectorOf(w.ObjectSelector)
	inScope := map[string]bool{}
	for _, n := range s.namespaces {
		inScope[n.Name] = namespaceSelector.Matches(labels.Set(n.Labels))
	}
	return filter(pods, func(p *pod) bool { return inScope[p.namespace] && objectSelector.Matches(p.labels) })
}

// backends returns the pods that serve a webhook. It is not known for a URL or a Service with no selector.
func (s *snapshot) backends(w webhook) (pods []*pod, known bool) {
	ref := w.ClientConfig.Service
	if ref == nil {
		return nil, false
	}
	at := slices.IndexFunc(s.services, func(svc *corev1.Service) bool { return svc.Namespace == ref.Namespace && svc.Name == ref.Name })
	if at < 0 {
		return nil, true
	}
	selector := s.services[at].Spec.Selector
	if len(selector) == 0 {
		return nil, false
	}
	return s.selected(ref.Namespace, labels.SelectorFromSet(selector)), true
}

// deadWebhooks finds the fault before any ReplicaSet has run into it.
func deadWebhooks(s *snapshot) []Finding {
	var found []Finding
	for _, w := range filter(s.webhooks, webhook.gatesPods) {
		backends, known := s.backends(w)
		if !known || slices.ContainsFunc(backends, func(p *pod) bool { return p.ready }) {
			continue
		}
		covered, service := s.covered(w, s.pods), w.ClientConfig.Service
		f := Finding{
			Severity: Serious, Object: w.configuration, pods: covered,
			Problem: fmt.Sprintf("has the fail-closed webhook %s, whose Service %s/%s has no ready pod, "+
				"so the pods it covers (%d now) cannot be replaced", w.Name, service.Namespace, service.Name, len(covered)),
			Remedy: "Bring the webhook back, or delete its configuration if it is a leftover.",
		}
		if len(covered) == 0 {
			f.Severity = Warning
		}
		found = append(found, f)
	}
	return found
}

func selfCoveringWebhooks(s *snapshot) []Finding {
	var found []Finding
	for _, w := range filter(s.webhooks, webhook.gatesPods) {
		backends, _ := s.backends(w)
		own := s.covered(w, backends)
		if len(own) == 0 {
			continue
		}
		f := Finding{
			Severity: Serious, Object: w.configuration, pods: own,
			Problem: fmt.Sprintf("has the fail-closed webhook %s, which covers its own pods (%s): once they are all gone, "+
				"none can be created", w.Name, own[0].workload),
			Remedy: fmt.Sprintf("Exclude the namespace %s with a namespaceSelector, or set failurePolicy: Ignore.", own[0].namespace),
		}
		if len(w.MatchConditions) > 0 {
			f.Severity = Warning
			f.Problem += ", unless its matchConditions exempt them, which doctor does not evaluate"
		}
		found = append(found, f)
	}
	return found
}

package doctor

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/nodesteward/nodesteward/internal/kube"
)

const (
	bindingsAPI      = "/apis/elbv2.k8s.aws/v1beta1"
	discoveryTimeout = 30 * time.Second
	// targetGatePrefix covers the gates of the AWS Load Balancer Controller, and those of its version 1.
	targetGatePrefix = "target-health."
	injectGatesLabel = "elbv2.k8s.aws/pod-readiness-gate-inject=enabled"
)

// targetGroupBinding ties a Service to a target group. The AWS Load Balancer Controller
// makes one for each Service behind its Ingresses, Gateways and NLBs.
type targetGroupBinding struct {
	service Object
	byIP    bool
}

// listBindings returns none if the controller's CRDs are not installed.
func listBindings(ctx context.Context, api *kube.Client) ([]targetGroupBinding, error) {
	get := func(path string) *rest.Request {
		return api.Core().Get().AbsPath(path).SetHeader("Accept", runtime.ContentTypeJSON)
	}
	// A list would be forbidden to most users even where the resource does not exist. Discovery is open to all.
	if err := get(bindingsAPI).Timeout(discoveryTimeout).Do(ctx).Error(); apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	list := func(ctx context.Context, opts metav1.ListOptions) (*unstructured.UnstructuredList, error) {
		limit := strconv.FormatInt(opts.Limit, 10)
		result := get(bindingsAPI+"/"+string(bindings)).Param("limit", limit).Param("continue", opts.Continue).Do(ctx)
		if err := result.Error(); err != nil {
			return nil, err
		}
		body, _ := result.Raw() // its error is the one above, with less detail
		page := new(unstructured.UnstructuredList)
		return page, page.UnmarshalJSON(body)
	}
	return kube.Collect(ctx, list, metav1.ListOptions{}, func(b *unstructured.Unstructured) targetGroupBinding {
		// The CRD's schema makes both strings, and the controller's webhook fills in a type that was left out.
		service, _, _ := unstructured.NestedString(b.Object, "spec", "serviceRef", "name")
		targetType, _, _ := unstructured.NestedString(b.Object, "spec", "targetType")
		return targetGroupBinding{Object{"Service", b.GetNamespace(), service}, targetType == "ip"}
	})
}

// delaysStop takes any command or request in a preStop hook for a sleep, since it cannot know better.
func delaysStop(p *corev1.Pod) bool {
	return slices.ContainsFunc(p.Spec.Containers, func(c corev1.Container) bool {
		if c.Lifecycle == nil || c.Lifecycle.PreStop == nil {
			return false
		}
		hook := c.Lifecycle.PreStop
		return hook.Exec != nil || hook.HTTPGet != nil || hook.Sleep != nil && hook.Sleep.Seconds > 0
	})
}

func gatedOnTarget(p *corev1.Pod) bool {
	return slices.ContainsFunc(p.Spec.ReadinessGates, func(gate corev1.PodReadinessGate) bool {
		return strings.HasPrefix(string(gate.ConditionType), targetGatePrefix)
	})
}

// unpreparedIPTargets looks at the pods that a balancer reaches directly. No mark on the Node takes them out of it.
func unpreparedIPTargets(s *snapshot) []Finding {
	bound := map[Object]bool{}
	for _, b := range s.bindings {
		bound[b.service] = bound[b.service] || b.byIP
	}
	targets := map[*pod]bool{}
	for _, service := range s.services {
		if bound[objectOf("Service", service)] && len(service.Spec.Selector) > 0 {
			for _, p := range s.selected(service.Namespace, labels.SelectorFromSet(service.Spec.Selector)) {
				targets[p] = p.evictable()
			}
		}
	}
	abrupt := s.perWorkload(func(p *pod) bool { return targets[p] && !p.delaysStop }, func([]*pod) Finding {
		return Finding{
			Severity: Warning,
			Problem:  "is a load balancer's IP target with no preStop sleep, so it may stop while requests still arrive",
			Remedy:   "Add a preStop sleep that outlasts the target's deregistration, and add that time to terminationGracePeriodSeconds.",
		}
	})
	ungated := s.perWorkload(func(p *pod) bool { return targets[p] && !p.gatedOnTarget }, func([]*pod) Finding {
		return Finding{
			Severity: Warning,
			Problem:  "is a load balancer's IP target with no readiness gate, so its budget counts a new pod before the balancer uses it",
			Remedy:   "Label the namespace " + injectGatesLabel + ", then restart the pods.",
		}
	})
	return append(abrupt, ungated...)
}

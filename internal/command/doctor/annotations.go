package doctor

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/surge"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// AcceptAnnotation lists the checks whose findings the owner of a workload, a pod or a budget accepts.
const AcceptAnnotation = "nodesteward.dev/accept"

func acceptedBy(object metav1.Object) []string {
	return strings.FieldsFunc(strings.ToLower(object.GetAnnotations()[AcceptAnnotation]), func(r rune) bool {
		return strings.ContainsRune(", ;\t\r\n[]\"'", r)
	})
}

func (s *snapshot) indexAccepted() {
	s.accepts = map[Object][]string{}
	add := func(object Object, checks []string) {
		if len(checks) > 0 {
			s.accepts[object] = checks
		}
	}
	for _, d := range s.deploymentOf {
		add(d.Object, d.accepts)
	}
	for _, set := range s.statefulSets {
		add(objectOf("StatefulSet", set), acceptedBy(set))
	}
	for _, set := range s.daemonSets {
		add(objectOf("DaemonSet", set), acceptedBy(set))
	}
	for _, j := range s.jobs {
		add(j.Object, j.accepts)
	}
	for _, b := range s.budgets {
		add(objectOf("PodDisruptionBudget", b), acceptedBy(b))
	}
}

// isAccepted goes by the finding's object, or else by all of its pods. No tenant accepts a fault of a node or of the cluster.
func (s *snapshot) isAccepted(f Finding) bool {
	refuses := func(p *pod) bool {
		return !slices.Contains(p.accepts, f.Check) && !slices.Contains(s.accepts[p.workload], f.Check)
	}
	return f.Object.Namespace != "" &&
		(slices.Contains(s.accepts[f.Object], f.Check) || len(f.pods) > 0 && !slices.ContainsFunc(f.pods, refuses))
}

func unclearAnnotations(p *corev1.Pod) (unclear []string) {
	for _, key := range []string{surge.OptOutAnnotation, departure.AllowDowntimeAnnotation, departure.StopOnDrainAnnotation} {
		if value, set := p.Annotations[key]; set && !workload.IsOn(value) && !workload.IsOff(value) {
			unclear = append(unclear, fmt.Sprintf("%s: %.40q", key, value))
		}
	}
	return unclear
}

// ignoredAnnotations finds those that were meant to do something, and do not.
func ignoredAnnotations(s *snapshot) []Finding {
	known := checkNames()
	unclear := func(p *pod) []string {
		found := slices.Clone(p.unclear)
		for _, name := range slices.Concat(p.accepts, s.accepts[p.workload]) {
			if !slices.Contains(known, name) {
				found = append(found, fmt.Sprintf("%s: %.40q", AcceptAnnotation, name))
			}
		}
		return found
	}
	return s.perWorkload(func(p *pod) bool { return len(unclear(p)) > 0 }, func(pods []*pod) Finding {
		return Finding{
			Severity: Warning,
			Problem:  "has an annotation that means nothing, and is ignored (" + some(unclear(pods[0])) + ")",
			Remedy:   `Write "true" or "false", or in ` + AcceptAnnotation + " the names of checks.",
		}
	})
}

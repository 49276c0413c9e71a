package doctor

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/lifespan"
	"github.com/nodesteward/nodesteward/internal/node"
)

// voluntaryRules are those of a drain that nothing hurries.
func (s *snapshot) voluntaryRules() eviction.Rules {
	promises := map[string]func(*corev1.Pod) time.Time{}
	for _, n := range s.nodes {
		promises[n.Name] = eviction.PromisesOn(n)
	}
	return eviction.Rules{Plan: departure.Plan{Voluntary: true}, Promised: func(p *corev1.Pod) (until time.Time) {
		if promised := promises[p.Spec.NodeName]; promised != nil {
			until = promised(p)
		}
		return until
	}}
}

func annotatedPods(s *snapshot) []Finding {
	return s.perWorkload(func(p *pod) bool { return p.evictable() && p.protection.Annotation != "" }, func(pods []*pod) Finding {
		return Finding{
			Severity: Warning,
			Problem:  "is annotated " + pods[0].protection.Annotation + ", which holds voluntary drains of its nodes",
			Remedy:   "Remove the annotation, or ask for a bounded time with the label " + lifespan.DefaultRequestLabel + ".",
		}
	})
}

func promisedPods(s *snapshot) []Finding {
	return s.perWorkload(func(p *pod) bool { return p.evictable() && !p.protection.PromisedUntil.IsZero() }, func(pods []*pod) Finding {
		last := slices.MaxFunc(pods, func(a, b *pod) int { return a.protection.PromisedUntil.Compare(b.protection.PromisedUntil) })
		return Finding{
			Severity: Warning,
			Problem:  "holds voluntary drains of " + last.node + ", because " + last.protection.String(),
			Remedy:   "Let it finish, or drain with --ignore-promises.",
		}
	})
}

func promisedPodsOnSpot(s *snapshot) []Finding {
	spot := map[string]bool{}
	for _, n := range s.nodes {
		spot[n.Name] = node.Instance(n).LifeCycle == node.Spot
	}
	return s.perWorkload(func(p *pod) bool { return spot[p.node] && !p.protection.PromisedUntil.IsZero() }, func(pods []*pod) Finding {
		return Finding{
			Severity: Warning,
			Problem:  "has a promise on the spot node " + pods[0].node + ", and no promise holds against a spot interruption",
			Remedy:   "Give it a nodeSelector for on-demand nodes, or have it save checkpoints.",
		}
	})
}

func longGracePeriods(s *snapshot) []Finding {
	now := time.Now()
	plans := s.spotPlans(now)
	grace := func(p *pod) time.Duration { return plans[p.node].Grace(p.needs, now) }
	return s.perWorkload(func(p *pod) bool { return p.evictable() && grace(p) < p.needs.Grace }, func(pods []*pod) Finding {
		return Finding{
			Severity: Warning,
			Problem: fmt.Sprintf("asks for %.0f s to stop, but a spot notice leaves it %.0f s at most",
				pods[0].needs.Grace.Seconds(), grace(pods[0]).Seconds()),
			Remedy: "Make it stop sooner and lower terminationGracePeriodSeconds, or keep it on on-demand nodes.",
		}
	})
}

func podsWithoutController(s *snapshot) []Finding {
	return s.perWorkload(func(p *pod) bool { return p.moves() && p.uncontrolled && !p.runs(ownAgent) }, func([]*pod) Finding {
		return Finding{
			Severity: Serious,
			Problem:  "has no controller, so nothing creates it again after an eviction",
			Remedy:   "Run it from a Deployment, StatefulSet or Job, or delete it if it is a leftover.",
		}
	})
}

func localData(s *snapshot) []Finding {
	return s.perWorkload(func(p *pod) bool { return p.moves() && len(p.localData) > 0 }, func(pods []*pod) Finding {
		return Finding{
			Severity: Warning,
			Problem:  "keeps data on the node's disk (" + some(pods[0].localData) + "), which is lost when it moves",
			Remedy:   "Use a PersistentVolume, or list scratch volumes in the pod annotation " + safeVolumesKey + ".",
		}
	})
}

func singleReplicas(s *snapshot) []Finding {
	var found []Finding
	for workload, all := range s.byWorkload {
		if s.templates[workload].replicas != 1 {
			continue
		}
		moving := filter(all, (*pod).moves)
		if err := s.allSurge(moving); err != nil {
			found = append(found, explainNoSurge(Finding{
				Severity: Warning, Object: workload, pods: moving,
				Problem: "has one replica, so it is down from its eviction until the new pod is ready",
				Remedy:  s.singleReplicaRemedy(workload, moving[0]),
			}, "its pod", err))
		}
	}
	return found
}

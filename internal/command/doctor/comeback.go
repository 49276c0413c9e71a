package doctor

import (
	"fmt"
	"slices"
	"strings"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	"k8s.io/utils/ptr"

	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/workload"
)

const (
	// A template hash rarely collides by chance. Many collisions mean that something
	// rewrites each new ReplicaSet, so that the controller never recognises its own.
	runawayCollisions = 5
	// Old ReplicaSets are pruned only when a rollout completes, so some excess is normal.
	runawayExcess = 20
	// runawayCount catches Deployments whose history limit is in effect unlimited.
	runawayCount = 200
	// A surge is large from this many pods, or from half of the replicas.
	largeSurge = 10
)

func failingReplicaSets(s *snapshot) []Finding {
	var found []Finding
	for _, rs := range s.replicaSets {
		// A quota that refuses a surge's extra pod has room again once the old pod has gone.
		extraPod := strings.Contains(rs.createError, "exceeded quota") &&
			slices.ContainsFunc(s.byWorkload[rs.workload], func(p *pod) bool { return p.detached })
		if rs.createError != "" && rs.replicas > 0 && !extraPod {
			found = append(found, Finding{
				Severity: Serious, Object: rs.Object, pods: s.byWorkload[rs.workload],
				Problem: "cannot create pods, so evicted ones are not replaced: " + rs.createError,
				Remedy:  "Fix the webhook, quota or policy that the message names before any node leaves.",
			})
		}
	}
	return found
}

func stalledRollouts(s *snapshot) []Finding {
	var found []Finding
	for _, d := range s.deployments {
		if d.stalled != "" && d.replicas > 0 {
			found = append(found, Finding{
				Severity: Serious, Object: d.Object, pods: s.byWorkload[d.Object],
				Problem: "has a stalled rollout, so its new pods do not become ready (" + d.stalled + ")",
				Remedy:  fmt.Sprintf("Fix the new version, or run: kubectl -n %s rollout undo deployment/%s", d.Namespace, d.Name),
			})
		}
	}
	return found
}

// unpullableImages finds pods that run only because their node still has the image.
// Pull secrets belong to a namespace, so a failure says nothing about other namespaces.
func unpullableImages(s *snapshot) []Finding {
	type image struct{ namespace, name string }
	failing := map[image]*pod{}
	for _, p := range s.pods {
		for _, name := range p.unpullable {
			failing[image{p.namespace, name}] = p
		}
	}
	lostImage := func(p *pod) int {
		return slices.IndexFunc(p.images, func(name string) bool { return failing[image{p.namespace, name}] != nil })
	}
	return s.perWorkload(func(p *pod) bool {
		return p.node != "" && !p.pending && len(p.unpullable) == 0 && lostImage(p) >= 0
	}, func(pods []*pod) Finding {
		name := pods[0].images[lostImage(pods[0])]
		return Finding{
			Severity: Serious,
			Problem: fmt.Sprintf("runs the image %s, which the pod %s can no longer pull",
				name, failing[image{pods[0].namespace, name}].name),
			Remedy: "Push the image again, or fix the pull secret or the registry. A new node has no cached copy.",
		}
	})
}

// autoscaled maps each workload to the HorizontalPodAutoscaler that targets it.
func (s *snapshot) autoscaled() map[Object]*autoscalingv2.HorizontalPodAutoscaler {
	targets := map[Object]*autoscalingv2.HorizontalPodAutoscaler{}
	for _, h := range s.autoscalers {
		targets[Object{h.Spec.ScaleTargetRef.Kind, h.Namespace, h.Spec.ScaleTargetRef.Name}] = h
	}
	return targets
}

func heldAtZero(s *snapshot) []Finding {
	var found []Finding
	autoscaled := s.autoscaled()
	for _, d := range s.deployments {
		h := autoscaled[d.Object]
		if h == nil || d.replicas != 0 {
			continue
		}
		// KEDA scales between 0 and 1 itself, and leaves the rest to an autoscaler that it owns.
		minimum := ptr.Deref(h.Spec.MinReplicas, 1)
		if minimum == 0 || workload.ControllerOf(h).Kind == "ScaledObject" {
			continue
		}
		found = append(found, Finding{
			Severity: Serious, Object: d.Object, pods: s.byWorkload[d.Object],
			Problem: fmt.Sprintf("is at 0 replicas, where its HorizontalPodAutoscaler %s stops acting", h.Name),
			Remedy: fmt.Sprintf("Delete the autoscaler if that is meant, or run: kubectl -n %s scale deployment/%s --replicas=%d",
				d.Namespace, d.Name, minimum),
		})
	}
	return found
}

func replicasResetOnApply(s *snapshot) []Finding {
	var found []Finding
	autoscaled := s.autoscaled()
	for _, d := range s.deployments {
		if h := autoscaled[d.Object]; h != nil && d.replicasAppliedBy != "" {
			found = append(found, Finding{
				Severity: Warning, Object: d.Object, pods: s.byWorkload[d.Object],
				Problem: fmt.Sprintf("is scaled by the HorizontalPodAutoscaler %s, but its manifest (%s) sets replicas, "+
					"so the next apply resets the count", h.Name, d.replicasAppliedBy),
				Remedy: "Take replicas out of the manifest. That one apply drops the count to 1, " +
					"unless you first hand the field over, as with `kubectl apply edit-last-applied`.",
			})
		}
	}
	return found
}

func runawayReplicaSets(s *snapshot) []Finding {
	owned := map[Object]int{}
	for _, rs := range s.replicaSets {
		owned[rs.workload]++
	}
	var found []Finding
	for _, d := range s.deployments {
		f := Finding{Object: d.Object, pods: s.byWorkload[d.Object]}
		switch count := owned[d.Object]; {
		case d.collisions >= runawayCollisions:
			f.Severity = Serious
			f.Problem = fmt.Sprintf("has had %d hash collisions and owns %s: its controller does not recognise the ReplicaSets it creates",
				d.collisions, cli.Count(count, "ReplicaSet"))
			f.Remedy = "Stop the webhook or policy that changes the templates of ReplicaSets, " +
				"then create the Deployment anew to reset the count."
		case count-runawayExcess > d.historyLimit || count > runawayCount:
			f.Severity = Warning
			f.Problem = fmt.Sprintf("owns %d ReplicaSets with a history limit of %d, "+
				"which slows the controller that replaces evicted pods", count, d.historyLimit)
			f.Remedy = "Find what keeps changing its template, let a rollout complete, and keep revisionHistoryLimit low."
		default:
			continue
		}
		found = append(found, f)
	}
	return found
}

func crashingSurges(s *snapshot) []Finding {
	var found []Finding
	for _, d := range s.deployments {
		pods := filter(s.byWorkload[d.Object], func(p *pod) bool { return !p.detached })
		surge := len(pods) - d.replicas
		crashing := len(filter(pods, func(p *pod) bool { return p.crashLooping }))
		if large := surge >= largeSurge || surge >= 2 && 2*surge >= d.replicas; large && 2*crashing >= surge {
			found = append(found, Finding{
				Severity: Serious, Object: d.Object, pods: pods,
				Problem: fmt.Sprintf("runs %d pods beyond its %d, and %d are crash-looping: they hold the room that evicted pods need",
					surge, d.replicas, crashing),
				Remedy: fmt.Sprintf("Lower maxSurge, and fix the new version or run: kubectl -n %s rollout undo deployment/%s",
					d.Namespace, d.Name),
			})
		}
	}
	return found
}

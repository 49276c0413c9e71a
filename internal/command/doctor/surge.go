package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/surge"
)

const errNoAgent = surge.CannotSurge("the node has no working agent")

// agentSurges returns an error unless the node has a working agent with the surge on, as it is by default.
func (s *snapshot) agentSurges(node string) error {
	agent := s.agents[node]
	if agent == nil || !agent.ready || agent.program.enabled("dry-run") {
		return errNoAgent
	}
	if agent.program.setting("surge") != "" && !agent.program.enabled("surge") {
		return surge.CannotSurge("the node's agent runs with --surge=false")
	}
	return nil
}

// podSurges returns why a drain would evict the pod before its replacement is ready, or nil.
func (s *snapshot) podSurges(p *pod) error {
	d := s.deploymentOf[p.workload]
	switch {
	case p.detached:
		return nil
	case d == nil:
		return surge.ErrNoDeployment
	case s.pinned(p):
		return surge.CannotSurge("it is pinned to its node")
	}
	err := cmp.Or(p.unfit, d.unfit)
	for _, source := range p.claims {
		name := source.ClaimName
		if modes, read := s.accessModes[Object{"PersistentVolumeClaim", p.namespace, name}]; read {
			err = cmp.Or(err, surge.CheckClaim(source, modes))
		} else {
			err = cmp.Or(err, fmt.Errorf("its claim %s could not be read", name))
		}
	}
	return cmp.Or(err, s.nodeSurges(p.node))
}

// allSurge is podSurges for the pods that serve. Beside them, one that is not ready may well be a replacement.
func (s *snapshot) allSurge(pods []*pod) error {
	if ready := filter(pods, func(p *pod) bool { return p.ready }); len(ready) > 0 {
		pods = ready
	}
	for _, p := range pods {
		if err := s.podSurges(p); err != nil {
			return err
		}
	}
	return nil
}

// explainNoSurge adds to a finding why a surge does not solve it.
func explainNoSurge(f Finding, subject string, err error) Finding {
	f.Problem += fmt.Sprintf("; %s cannot surge: %v", subject, err)
	if errors.Is(err, surge.ErrHardSpread) {
		f.Remedy = "Set nodeTaintsPolicy: Honor in its DoNotSchedule topology spread constraints, and do not tolerate the cordon's taint."
	}
	return f
}

// singleReplicaRemedy never advises a second pod where two could not run, as with a volume that only one node can mount.
func (s *snapshot) singleReplicaRemedy(workload Object, p *pod) string {
	unshared := slices.ContainsFunc(p.claims, func(source corev1.PersistentVolumeClaimVolumeSource) bool {
		modes, read := s.accessModes[Object{"PersistentVolumeClaim", p.namespace, source.ClaimName}]
		return read && surge.CheckClaim(source, modes) != nil
	})
	const accept = "or accept the outage with the annotation " + AcceptAnnotation + ": single-replica."
	switch {
	case unshared && workload.Kind == "StatefulSet":
		return "If the program can replicate its data, run two replicas with a volume each. Or keep it on on-demand nodes, " + accept
	case unshared:
		return "A second pod could not mount its volume. Move the data to ReadWriteMany storage or to a database, " + accept
	}
	return "Run two replicas on different nodes, with a budget of maxUnavailable: 1."
}

// leftoverMarks goes by the pods' own marks, so it needs no record.
func leftoverMarks(s *snapshot) []Finding {
	accounted, byName := map[string]bool{}, map[string]*corev1.Node{}
	for _, n := range s.nodes {
		record, _ := departure.Decode[departure.Record](n.Annotations, departure.RecordAnnotation) // an unreadable one accounts for nothing
		accounted[n.Name], byName[n.Name] = n.Spec.Unschedulable || record.IsLeaving(), n
	}
	tainted := func(p *pod) bool {
		return p.stamp != nil && byName[p.node] != nil && slices.ContainsFunc(byName[p.node].Spec.Taints, p.stamp.IsFor)
	}
	var found []Finding
	for _, p := range filter(s.pods, func(p *pod) bool { return p.marked && !accounted[p.node] && !tainted(p) }) {
		harm := "other agents do not count on it"
		if p.detached {
			harm = "it is outside its ReplicaSet, where no rollout or scaling reaches it"
		}
		found = append(found, Finding{
			Severity: Warning, Object: Object{"Pod", p.namespace, p.name},
			Problem: fmt.Sprintf("has a surge's mark though %s is neither draining nor cordoned, and %s", p.node, harm),
			Remedy: "A running agent undoes this within seconds, so see to the node's agent. If the agents are uninstalled, " +
				"run nodesteward cleanup.",
		})
	}
	return found
}

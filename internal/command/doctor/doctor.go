// Package doctor looks for what would go wrong if a node had to leave now. It changes nothing.
//
// The cluster is listed once into a snapshot. Each check is a function of that snapshot.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube"
)

// The questions that the checks answer, in the order they are reported.
const (
	agentWorks = "Will the agent work?"
	podsLeave  = "Will the pods leave?"
	podsReturn = "Will they come back?"
	nodesCome  = "Will new nodes come?"
	othersWait = "Will other tools' drains surge?"
)

type check struct {
	name     string
	question string
	// needs are the lists that run reads. If one is missing, an empty result would be a lie.
	needs []resource
	run   func(*snapshot) []Finding
}

func checks() []check {
	type needs = []resource
	return []check{
		{"agent-missing", agentWorks, needs{nodes, pods}, missingAgents},
		{"agent-faults", agentWorks, needs{nodes}, agentFaults},
		{"other-handler", agentWorks, needs{pods}, otherHandlers},
		{"kured", agentWorks, needs{pods}, rebootDaemons},
		{"surge-leftover", agentWorks, needs{pods, nodes}, leftoverMarks},

		{"budget-closed", podsLeave, needs{pods, budgets, deployments, replicaSets, claims}, closedBudgets},
		{"budget-overlap", podsLeave, needs{pods, budgets}, overlappingBudgets},
		{"budget-missing", podsLeave, needs{pods, budgets, statefulSets}, statefulSetsWithoutBudget},
		{"do-not-disrupt", podsLeave, needs{pods}, annotatedPods},
		{"promised", podsLeave, needs{pods, nodes}, promisedPods},
		{"promised-on-spot", podsLeave, needs{pods, nodes}, promisedPodsOnSpot},
		{"long-grace", podsLeave, needs{pods, nodes}, longGracePeriods},
		{"no-controller", podsLeave, needs{pods}, podsWithoutController},
		{"job-fails", podsLeave, needs{pods, jobs}, jobsThatAnEvictionFails},
		{"local-data", podsLeave, needs{pods}, localData},
		{"local-volume", podsLeave, needs{pods, volumes}, localVolumes},
		{"single-replica", podsLeave, needs{pods, deployments, replicaSets, statefulSets, claims}, singleReplicas},
		{"slow-start", podsLeave, needs{pods, nodes, deployments, replicaSets, claims}, slowStarts},
		{"no-readiness-probe", podsLeave, needs{pods, services, deployments, replicaSets, claims}, unprobedServices},
		{"annotation-value", podsLeave, needs{pods}, ignoredAnnotations},
		{"same-node", podsLeave, needs{pods, deployments, replicaSets, statefulSets}, replicasOnOneNode},
		{"ip-target", podsLeave, needs{pods, services, bindings}, unpreparedIPTargets},

		{"no-room", podsReturn, needs{pods, nodes, deployments, replicaSets, statefulSets}, nodesWithoutRoom},
		{"pinned", podsReturn, needs{pods, deployments, replicaSets, statefulSets}, pinnedPods},
		{"volume-zone", podsReturn, needs{pods, nodes, volumes}, strandedVolumes},
		{"create-fails", podsReturn, needs{replicaSets}, failingReplicaSets},
		{"rollout-stalled", podsReturn, needs{deployments}, stalledRollouts},
		{"image-pull", podsReturn, needs{pods}, unpullableImages},
		{"autoscaled-to-zero", podsReturn, needs{deployments, autoscalers}, heldAtZero},
		{"replicas-reset", podsReturn, needs{deployments, autoscalers}, replicasResetOnApply},
		{"runaway-replicasets", podsReturn, needs{deployments, replicaSets}, runawayReplicaSets},
		{"surge-crashing", podsReturn, needs{pods, deployments, replicaSets}, crashingSurges},
		{"webhook-down", podsReturn, needs{pods, webhooks, services, namespaces}, deadWebhooks},
		{"webhook-covers-itself", podsReturn, needs{pods, webhooks, services, namespaces}, selfCoveringWebhooks},

		{"autoscaler-taint", nodesCome, needs{pods, nodes}, misdeclaredTaints},
		{"autoscaler-balancing", nodesCome, needs{pods, nodes}, unbalancedGroups},
		{"autoscaler-expander", nodesCome, needs{pods}, ineffectiveExpander},
		{"daemonset-toleration", nodesCome, needs{nodes, daemonSets}, intolerantDaemonSets},
		{"lifespan-toleration", nodesCome, needs{pods, nodes}, unusedTolerations},
		{"startup-daemonset", nodesCome, needs{pods, nodes, daemonSets}, awaitedDaemonSets},
		{"startup-no-agent", nodesCome, needs{pods, nodes, daemonSets}, gatedWithoutAgent},
		{departure.CheckLaunchFirst, nodesCome, needs{nodes}, terminatedFirst},
		{"group-zone-tag", nodesCome, needs{pods, nodes, groups}, groupsWithoutZone},
		{"group-health-check", nodesCome, needs{nodes, groups}, groupsWithBalancerChecks},

		{"eviction-webhook", othersWait, needs{nodes, webhooks, probe}, silentWebhook},
		{"budget-needless", othersWait, needs{nodes, webhooks, pods, budgets, deployments, replicaSets, claims}, needlessBudgets},
	}
}

// Options selects what to examine.
type Options struct {
	// Groups reads Auto Scaling groups. Without it, the checks on them are reported as skipped.
	Groups GroupsAPI
	// Skip names checks to leave out.
	Skip  []string
	Scope Scope
}

func checkNames() (names []string) {
	for _, c := range checks() {
		names = append(names, c.name)
	}
	return names
}

// Validate refuses a name in Skip that is no check.
func (o Options) Validate() error {
	names := checkNames()
	for _, name := range o.Skip {
		if !slices.Contains(names, name) {
			return fmt.Errorf("%q is not a check; choose from %s", name, strings.Join(names, ", "))
		}
	}
	return nil
}

// Examine runs the checks on the whole cluster. A list that cannot be read stops only the checks that need it.
func Examine(ctx context.Context, api *kube.Client, opts Options) Report {
	var wanted []check
	for _, c := range checks() {
		if opts.skipReason(c) == "" {
			wanted = append(wanted, c)
		}
	}
	s := load(ctx, api, opts.Groups, wanted, Shared{})

	report := newReport()
	for _, c := range checks() {
		if reason := opts.skipReason(c); reason != "" {
			report.Checks = append(report.Checks, Result{Name: c.name, Question: c.question, Status: Skipped, Reason: reason})
			continue
		}
		report.add(c, s, opts.Scope.covers)
	}
	if err := opts.Scope.check(s); err != nil {
		report.Checks = append(report.Checks, Result{Name: "scope", Question: podsLeave, Status: NotRun, Reason: err.Error()})
	}
	report.rank()
	return report
}

// NodeReport is a Report on the pods of some nodes.
type NodeReport struct {
	Report
	// NoSurge says for each of them why the plan or its agent would surge no pod, or nil.
	NoSurge map[string]error
}

// ExamineNodes reports what would keep the pods of these nodes from leaving them or from coming back.
// noSurge is why the drain that is planned would surge no pod, or nil.
func ExamineNodes(ctx context.Context, api *kube.Client, names []string, noSurge error, shared Shared) NodeReport {
	wanted := slices.DeleteFunc(checks(), func(c check) bool { return c.question != podsLeave && c.question != podsReturn })
	// A pod's fate depends on its siblings elsewhere, so the whole cluster is read.
	s := load(ctx, api, nil, wanted, shared)

	report := NodeReport{Report: newReport(), NoSurge: map[string]error{}}
	for _, name := range names {
		report.NoSurge[name] = noSurge
		// A plan takes it that some agent carries it out.
		if err := s.agentSurges(name); !errors.Is(err, errNoAgent) {
			report.NoSurge[name] = cmp.Or(noSurge, err)
		}
	}
	s.nodeSurges = func(name string) error { return report.NoSurge[name] }
	for _, c := range wanted {
		// Findings reach a node through its pods and their owners.
		c.needs = append(c.needs, pods, replicaSets)
		report.add(c, s, func(f Finding) bool {
			return slices.ContainsFunc(f.pods, func(p *pod) bool {
				_, chosen := report.NoSurge[p.node]
				return chosen && p.evictable()
			})
		})
	}
	report.rank()
	return report
}

func (o Options) skipReason(c check) string {
	switch {
	case slices.Contains(o.Skip, c.name):
		return "left out by --skip"
	case !o.Scope.isCluster() && (c.question == agentWorks || c.question == nodesCome || slices.Contains(c.needs, probe)):
		return "about the whole cluster"
	case o.Groups == nil && slices.Contains(c.needs, groups):
		return "needs --aws"
	}
	return ""
}

func (r *Report) add(c check, s *snapshot, keep func(Finding) bool) {
	result := Result{Name: c.name, Question: c.question, Status: Passed}
	if err := s.missing(c.needs); err != nil {
		result.Status, result.Reason = NotRun, err.Error()
		if errors.Is(err, errMayNotProbe) {
			result.Status, result.Reason = Skipped, errMayNotProbe.Error()
		}
		r.Checks = append(r.Checks, result)
		return
	}
	found := slices.DeleteFunc(c.run(s), func(f Finding) bool { return !keep(f) })
	slices.SortFunc(found, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.Severity, b.Severity), a.Object.compare(b.Object), cmp.Compare(a.Problem, b.Problem))
	})
	for i := range found {
		found[i].Check = c.name
	}
	r.Accepted = append(r.Accepted, filter(found, s.isAccepted)...)
	if found = slices.DeleteFunc(found, s.isAccepted); len(found) > 0 {
		result.Status = Found
	}
	r.Findings = append(r.Findings, found...)
	r.Faults = append(r.Faults, merge(found, s.groupOf)...)
	r.Checks = append(r.Checks, result)
}

// Passes reports whether nothing of that severity or worse was found, and every check that was asked for ran.
func (r Report) Passes(least Severity) bool {
	return r.count(Serious)+r.count(least) == 0 && r.Incomplete() == nil
}

// Incomplete names the checks that could not run and the first cause. It is nil if all ran.
func (r Report) Incomplete() error {
	results := r.withStatus(NotRun)
	if len(results) == 0 {
		return nil
	}
	names := make([]string, len(results))
	for i, c := range results {
		names[i] = c.Name
	}
	return fmt.Errorf("%s could not run (%s): %s", cli.Count(len(names), "check"), some(names), results[0].Reason)
}

package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/lifespan"
	"github.com/nodesteward/nodesteward/internal/node"
	"github.com/nodesteward/nodesteward/internal/startup"
)

// Two of EKS's compute types.
const (
	fargate = "fargate"
	hybrid  = "hybrid"
)

func computeType(n *corev1.Node) string { return n.Labels[node.ComputeTypeLabel] }

// whileStarting lowers a finding about a new node's agent to a warning, so that scaling up does not fail doctor.
func whileStarting(n *corev1.Node, f Finding) Finding {
	if time.Since(n.CreationTimestamp.Time) < node.AgentStartTime {
		f.Severity, f.Problem = Warning, "has just joined, and "+f.Problem
		if f.shared != "" {
			f.shared = "has just joined, and " + f.shared
		}
		f.Remedy = fmt.Sprintf("Run doctor again once the node is %.0f minutes old.", node.AgentStartTime.Minutes())
	}
	return f
}

// missingAgents goes by pods, because a report on a Node outlives the agent that wrote it.
func missingAgents(s *snapshot) []Finding {
	agents := map[string][]*pod{}
	for _, p := range filter(s.pods, func(p *pod) bool { return p.runs(ownAgent) }) {
		agents[p.node] = append(agents[p.node], p)
	}
	var found []Finding
	for _, n := range s.nodes {
		f := Finding{Severity: Serious, Object: objectOf("Node", n)}
		own := agents[n.Name]
		ready := slices.IndexFunc(own, func(p *pod) bool { return p.ready })
		_, reported := n.Annotations[departure.ReportAnnotation]
		switch {
		case len(own) == 0 && node.NeedsNoAgent(n):
			continue
		case n.Labels[corev1.LabelOSStable] == "windows":
			f.Severity = Warning
			f.Problem = "runs Windows, where there is no agent"
			f.Remedy = "Keep another termination handler on the Windows nodes."
		case len(own) == 0:
			f.Problem = "has no agent pod, so a notice would go unanswered"
			f.Remedy = "Install the chart. If it is installed, see that the DaemonSet's node selector and tolerations admit this node."
			f = whileStarting(n, f)
		case ready < 0:
			f.shared = "has an agent that is not ready"
			f.Problem = f.shared + " (pod " + own[0].name + ")"
			f.Remedy = "See why with: kubectl -n " + own[0].namespace + " describe pod POD"
			f = whileStarting(n, f)
		case own[ready].program.enabled("dry-run"):
			f.Problem = "has an agent that runs with --dry-run, so it would drain nothing"
			f.Remedy = "Once the trial is over, turn --dry-run off: in the chart, set dryRun=false."
		case !reported:
			f.shared = "has no report from its agent"
			f.Problem = f.shared + " (pod " + own[ready].name + "), which may be unable to write to it"
			f.Remedy = "See why with: kubectl -n " + own[ready].namespace + " logs POD"
			f = whileStarting(n, f)
		default:
			continue
		}
		found = append(found, f)
	}
	return found
}

// agentFaults passes on what each agent found out about its own node.
func agentFaults(s *snapshot) []Finding {
	const rereadRemedy = "Run the doctor of the agents' own release, or restart the agent to have it report again."
	var found []Finding
	for _, n := range s.nodes {
		report, err := departure.Decode[departure.Report](n.Annotations, departure.ReportAnnotation)
		if err != nil {
			found = append(found, Finding{
				Severity: Serious, Object: objectOf("Node", n),
				Problem: "may have no working agent: " + err.Error(),
				Remedy:  rereadRemedy,
			})
		}
		if _, err := lifespan.Read(n); err != nil && !errors.Is(err, lifespan.ErrUnpublished) {
			found = append(found, Finding{
				Severity: Warning, Object: objectOf("Node", n),
				Problem: "is left out of the checks on the lifespan taint: " + err.Error(),
				Remedy:  rereadRemedy,
			})
		}
		if report == nil {
			continue
		}
		for _, c := range report.Checks {
			if !c.OK {
				severity, remedy := agentRemedy(c.Name)
				found = append(found, whileStarting(n, Finding{
					Severity: severity, Object: objectOf("Node", n), Remedy: remedy,
					Problem: fmt.Sprintf("fails its %s check: %s", c.Name, cmp.Or(c.Problem, "no cause given")),
				}))
			}
		}
	}
	return found
}

// agentRemedy rates a failing part by whether a departure depends on it.
func agentRemedy(check string) (Severity, string) {
	switch check {
	case departure.CheckAPI:
		return Serious, "Give the agent's service account the chart's roles, and see that the node reaches the API server."
	case departure.CheckIMDS:
		return Serious, "Run the agent on the host network, or raise the instance's metadata hop limit to 2."
	case departure.CheckIdentity:
		return Serious, "Make --node-name and the Node's providerID name the instance that the agent runs on."
	case departure.CheckASG:
		return Serious, "Create the hook that --asg-hook names, and give the agent's IAM role the Auto Scaling actions."
	case departure.CheckBalancers:
		return Serious, "Correct --target-group or --classic-lb, and give the agent's IAM role the load balancing actions."
	case departure.CheckSystemd:
		return Serious, "Mount the host's D-Bus socket and name the right --kubelet-unit, or set it empty to leave the kubelet running."
	case departure.CheckLogind:
		return Warning, "Mount the host's D-Bus socket and raise InhibitDelayMaxSec, or set --on-shutdown=ignore."
	case departure.CheckSentinel:
		return Warning, "Mount the host's folder that holds --reboot-sentinel, as the chart value reboot.sentinel does."
	case departure.CheckRecord:
		return Warning, "Remove the unreadable annotation from the Node, or return to the release that wrote it."
	case departure.CheckCgroups:
		return Warning, "Mount the host's /sys/fs/cgroup at --cgroup-root, or set it empty to turn sampling off."
	case startup.Check:
		return Serious, startupRemedy
	case departure.CheckListen:
		return Warning, "Free the port on the node, or choose another with --listen."
	}
	return Warning, "The agent's log has the details."
}

func otherHandlers(s *snapshot) []Finding {
	acts := func(p *pod) bool { return p.runs(terminationHandler) && !p.program.enabled("dry-run") }
	return s.perWorkload(acts, func(pods []*pod) Finding {
		handler := pods[0].program
		f := Finding{
			Severity: Warning,
			Problem: "runs " + handler.name +
				" beside the agent: it evicts pods without waiting for load balancers, and both act on each notice",
			Remedy: "Remove it once the agents are ready.",
		}
		if handler.enabled("enable-sqs-termination-draining") {
			f.Remedy = "Remove it, or keep in its queue only the events that instance metadata does not show."
		}
		return f
	})
}

// rebootDaemons finds kured, whose lock is an annotation on its own DaemonSet, and which drains as kubectl does.
func rebootDaemons(s *snapshot) []Finding {
	agentsReboot := slices.ContainsFunc(s.pods, func(p *pod) bool { return p.runs(ownAgent) && p.program.setting("reboot-sentinel") != "" })
	return s.perWorkload(func(p *pod) bool { return p.runs(kured) }, func(pods []*pod) Finding {
		f := Finding{
			Severity: Warning,
			Problem: "runs kured beside the agent: it takes no slot and ignores a pause, " +
				"so more nodes can be down than --max-concurrent allows, " +
				"and it evicts with no surge and no wait for load balancers",
			Remedy: "Give the agents --reboot-sentinel=/run/reboot-required (the chart value reboot.sentinel), and remove kured.",
		}
		switch {
		case pods[0].program.setting("reboot-sentinel-command") != "":
			f.Remedy = "Have a timer on each node run kured's sentinel command and create a file, " +
				"give the agents that file as --reboot-sentinel, and remove kured."
		case agentsReboot:
			f.Remedy = "Remove kured. The agents have --reboot-sentinel already, so both act on the same update."
		}
		return f
	})
}

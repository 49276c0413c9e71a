//go:build integration && storm

package integration

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/otherdrain"
	"github.com/nodesteward/nodesteward/internal/surge"
	"github.com/nodesteward/nodesteward/internal/workload"
	"github.com/nodesteward/nodesteward/test/lab"
)

var (
	stormSurge   = flag.Bool("storm.surge", true, "the agents' --surge; the storm must fail without it")
	stormRestart = flag.Duration("storm.restart", 5*time.Second, "how long after the spot notices the API server is killed")
)

const (
	stormNodes = 30
	// The first nodes are rolled, and the last get a spot notice. So do three of the roll's, which makes a third of all.
	stormRolled, stormSpot = 9, 7
	stormWarning           = 2 * time.Minute
	stormLimit             = 10 * time.Minute
)

// TestStorm has all of these at once: a roll, spot notices on a third of the nodes, kubectl drain on three, rollouts,
// and restarts of the webhook and of the API server.
func TestStorm(t *testing.T) {
	s := newPrivateScene(t, lab.Options{ControllerFlags: []string{"--vmodule=replica_set=4,controller_utils=4"}})
	group := newStormGroup(s, fmt.Sprint("--surge=", *stormSurge), "--lb-linger=10s")
	for i := range stormNodes {
		group.launch(lab.NodeLabel(stormSpotLabel, fmt.Sprint(i >= stormNodes-stormSpot)))
	}
	rolled, spot := slices.Clone(s.nodes[:stormRolled]), slices.Clone(s.nodes[stormNodes-stormSpot:])
	for _, node := range s.nodes {
		s.waitReported(node)
	}
	apps := stormRunApps(s, spot)
	s.daemonSet(stormDaemon)
	webhook, kubectl := s.evictionWebhook(), &stormKubectl{scene: s, running: map[*lab.Node]*lab.Process{}}

	args := []string{"--replace", "--max-concurrent=3", "--yes"}
	for _, node := range rolled {
		args = append(args, node.Name)
	}
	started, roll := time.Now(), group.roll(args...)
	var leaving, waiting []*lab.Node
	s.eventually("three nodes of the roll to leave", func() error {
		out := fleetOut(s)
		waiting = slices.DeleteFunc(slices.Clone(rolled), func(n *lab.Node) bool { return slices.Contains(out, n.Name) })
		leaving = slices.DeleteFunc(slices.Clone(rolled), func(n *lab.Node) bool { return slices.Contains(waiting, n) })
		return lab.Want(len(leaving) == 3, "%v are out, and the roll shows:\n%s", out, roll.Logs())
	})
	// Some of the roll's replacements are now ready, and others are starting, on nodes that are about to get a notice.
	s.eventually("the roll to move a Deployment's pod", func() error {
		signalled := func(run lab.PodRun) bool {
			return !run.Signalled.IsZero() && metav1.GetControllerOf(run.Pod).Kind != "StatefulSet"
		}
		return lab.Want(slices.ContainsFunc(leaving[1].Runs(), signalled), "none has been")
	})

	stormRollOut(s)
	for _, node := range s.nodes[stormRolled : stormRolled+3] {
		kubectl.drain(node)
	}
	spot = append(spot, leaving[0], waiting[0], waiting[1])
	noticed := time.Now()
	for _, node := range spot {
		group.endAt(node, spotNotice(node, stormWarning))
	}
	time.Sleep(*stormRestart)
	if !slices.ContainsFunc(spot, func(n *lab.Node) bool { return slices.ContainsFunc(n.Runs(), lab.PodRun.Serving) }) {
		t.Error("the nodes were empty before the API server was killed")
	}
	killed := time.Now()
	kubectl.whileUnguarded(func() {
		s.StopAPIServer()
		must(t, s.StartAPIServer(s.ctx))
	})
	t.Logf("the notices came %.1f s into the roll; the API server was away from %.1f s to %.1f s after them",
		noticed.Sub(started).Seconds(), killed.Sub(noticed).Seconds(), time.Since(noticed).Seconds())
	kubectl.whileUnguarded(func() { must(t, webhook.Restart()) })

	if err := lab.Wait(s.ctx, stormLimit, "the roll to end, and every machine to be replaced", func() error {
		pending, draining := group.replaceEnded(), kubectl.pending()
		return lab.Want(pending+draining == 0 && !roll.Running(), "%d machines are still to be replaced, and kubectl drains %d", pending, draining)
	}); err != nil {
		t.Error(err)
	}
	ended := time.Now()
	if done := fmt.Sprintf("Replaced %d of %[1]d nodes", stormRolled); roll.Running() || roll.ExitCode() != 0 || !strings.Contains(roll.Logs(), done) {
		t.Errorf("the roll has not succeeded:\n%s", lab.Tail(roll.Logs(), 30))
	}
	if err := lab.Wait(s.ctx, lab.Patience, "nothing to be left behind", func() error {
		left := slices.Concat(stormPodsLeft(s, append(apps, stormApp{name: stormDaemon, replicas: stormNodes})), stormMarksLeft(s), stormSlotsLeft(s))
		return lab.Want(len(left) == 0, "\n%s", strings.Join(left, "\n"))
	}); err != nil {
		t.Error(err)
	}
	stormExpectSignalled(group)
	var gotPast int
	for _, app := range apps {
		stormExpectOneAtATime(s, app, slices.DeleteFunc(slices.Clone(rolled), func(n *lab.Node) bool { return slices.Contains(spot, n) }))
		gotPast += kubectl.gotPast(app.name)
		if countRuns(runsOn(s.nodes, app.name), lab.PodRun.Serving) != app.replicas {
			t.Errorf("%s is not back to %d pods:\n%s\n%s", app.name, app.replicas, stormStory(s, app.name, noticed), stormLogs(s, app.name))
		}
		if fewest := s.fewestServing(app.name); app.surges && fewest < app.replicas-kubectl.gotPast(app.name) {
			t.Errorf("%s was down to %d serving pods, from %d:\n%s", app.name, fewest, app.replicas, stormStory(s, app.name, noticed))
		}
	}
	t.Logf("kubectl and the rollouts took %d pods while the API server or the webhook was away", gotPast)
	t.Log(stormReport(group, spot, started, noticed, ended))
}

// stormExpectSignalled wants every pod of a machine that has gone to have been given its whole grace period, and to have exited.
func stormExpectSignalled(g *stormGroup) {
	for _, node := range g.departed() {
		for _, run := range node.Runs() {
			switch grace := time.Duration(*run.Pod.Spec.TerminationGracePeriodSeconds) * time.Second; {
			case run.Pod.Labels[lab.AppLabel] == stormDaemon:
			case run.Signalled.IsZero():
				g.t.Errorf("%s died with %s, unsignalled", run.Pod.Name, node.Name)
			case run.Exited.IsZero():
				g.t.Errorf("%s was still stopping when %s went", run.Pod.Name, node.Name)
			case run.Grace < grace && !run.Started.IsZero():
				g.t.Errorf("%s had %s of its grace period of %s", run.Pod.Name, run.Grace, grace)
			}
		}
	}
}

// stormPodsLeft counts pods that are stopping too.
func stormPodsLeft(s *scene, apps []stormApp) (left []string) {
	pods, err := s.Client.CoreV1().Pods(s.namespace).List(s.ctx, metav1.ListOptions{})
	must(s.t, err)
	extra := map[string]int{}
	for _, app := range apps {
		extra[app.name] = -app.replicas
	}
	for _, pod := range pods.Items {
		extra[pod.Labels[lab.AppLabel]]++
		owner := metav1.GetControllerOf(&pod)
		if owner == nil || owner.Kind == "Deployment" || surge.IsMarked(&pod) || otherdrain.ReadStamp(&pod) != nil || !workload.IsReady(&pod) {
			left = append(left, fmt.Sprintf("%s is %s on %q, with the owner %v and %v", pod.Name, pod.Status.Phase, pod.Spec.NodeName, owner, pod.Annotations))
		}
	}
	for app, n := range extra {
		if n != 0 {
			left = append(left, fmt.Sprintf("%s has %+d pods", app, n))
		}
	}
	return left
}

func stormMarksLeft(s *scene) (left []string) {
	nodes, err := s.Client.CoreV1().Nodes().List(s.ctx, metav1.ListOptions{})
	must(s.t, err)
	if len(nodes.Items) != stormNodes {
		left = append(left, fmt.Sprintf("there are %d Nodes", len(nodes.Items)))
	}
	for _, n := range nodes.Items {
		if !spotUnmarked(&n) || lab.HasTaint(&n, departure.AtRiskTaint) || n.Annotations[departure.RequestAnnotation] != "" {
			left = append(left, fmt.Sprintf("%s has %+v, the labels %v and %v", n.Name, n.Spec, n.Labels, n.Annotations))
		}
	}
	return left
}

func stormSlotsLeft(s *scene) (left []string) {
	for _, slot := range fleetSlots(s) {
		left = append(left, fmt.Sprintf("%s is held by %s, with %v", slot.Name, *slot.Spec.HolderIdentity, slot.Annotations))
	}
	return left
}

// stormLogs returns what the controllers and the agents have logged about an app.
func stormLogs(s *scene, app string) string {
	files, err := filepath.Glob(filepath.Join(s.Dir, "agent-*", "agent.log"))
	must(s.t, err)
	var about strings.Builder
	for _, file := range append(files, filepath.Join(s.Dir, "kube-controller-manager.log")) {
		text, err := os.ReadFile(file)
		must(s.t, err)
		for line := range strings.Lines(string(text)) {
			if strings.Contains(line, "/"+app+"-") {
				about.WriteString(line)
			}
		}
	}
	return about.String()
}

// stormStory has a line for each pod that an app has had, in seconds from the notices.
func stormStory(s *scene, app string, noticed time.Time) string {
	since := func(at time.Time) string {
		if at.IsZero() {
			return "never"
		}
		return fmt.Sprintf("%+.2f", at.Sub(noticed).Seconds())
	}
	var lines []string
	for _, node := range s.nodes {
		for _, run := range node.RunsOf(app) {
			lines = append(lines, fmt.Sprintf("  %s on %s: created %s, ready %s, signalled %s, surged %t", run.Pod.Name, node.Name,
				since(run.Pod.CreationTimestamp.Time), since(run.Started), since(run.Signalled), surge.IsMarked(run.Pod)))
		}
	}
	return strings.Join(lines, "\n")
}

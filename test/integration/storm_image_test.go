//go:build integration && storm

package integration

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nodesteward/nodesteward/test/lab"
)

// TestStormOfABadImage gives the group an image on which no pod starts, in the middle of a roll.
func TestStormOfABadImage(t *testing.T) {
	const nodes, rolled, good = 16, 6, 2
	s := newPrivateScene(t, lab.Options{})
	group := newStormGroup(s, "--lb-linger=10s", "--max-concurrent=3")
	for range nodes {
		group.launch()
	}
	for _, node := range s.nodes {
		s.waitReported(node)
	}
	// The pods that have no controller are on nodes outside the roll.
	apps := stormRunApps(s, s.nodes[rolled:])
	s.daemonSet(stormDaemon)

	// A launch takes 15 s, and a pod up to 15 s more.
	args := []string{"--replace", "--yes", "--ready-timeout=90s", "-o=json"}
	for _, node := range s.nodes[:rolled] {
		args = append(args, node.Name)
	}
	started, roll := time.Now(), group.roll(args...)
	terminated := func() int { return len(group.aws.Calls(asgTerminate)) }
	must(t, lab.Wait(s.ctx, stormLimit, "the roll to end", func() error {
		if len(group.replaced) == good {
			group.image = []lab.NodeOption{lab.BadImage(lab.AllApps, lab.Crashing)}
		}
		pending := group.replaceEnded()
		return lab.Want(terminated() > good+1 || pending == 0 && !roll.Running(), "it shows:\n%s", lab.Tail(roll.Logs(), 30))
	}))
	if terminated() != good+1 || roll.ExitCode() != 1 {
		t.Fatalf("%d machines were terminated, and the roll must fail after %d:\n%s", terminated(), good+1, lab.Tail(roll.Logs(), 30))
	}
	result, last := rollResultIn(s, roll.Logs()), group.waitTerminated(good + 1)[good]
	if result.Done != good || result.Failed != 1 || result.Skipped != rolled-good-1 || !strings.Contains(result.detailOfFailure(last), "cni") {
		t.Errorf("want %s to have failed for cni, and the rest to be skipped: %+v", last.Name, result)
	}

	for _, node := range s.nodes {
		if group.end(node).IsZero() {
			asgWaitInService(s, node)
			if slices.ContainsFunc(node.Runs(), func(run lab.PodRun) bool { return wasSignalled(run) && !run.Started.IsZero() }) {
				t.Errorf("%s stayed, but lost a pod", node.Name)
			}
		}
	}
	s.consistently(10*time.Second, "the roll to stay halted", func() error {
		return lab.Want(terminated() == good+1 && len(fleetOut(s)) == 0, "%d machines were terminated, and %v are out", terminated(), fleetOut(s))
	})
	stormExpectSignalled(group)
	for _, app := range apps {
		s.waitServing(app.name, app.replicas)
		keeps := app.replicas
		if !app.surges {
			keeps--
		}
		if fewest := s.fewestServing(app.name); fewest < keeps {
			t.Errorf("%s was down to %d serving pods, from %d:\n%s", app.name, fewest, app.replicas, stormStory(s, app.name, started))
		}
	}
}

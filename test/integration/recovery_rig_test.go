//go:build integration

package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/awsfake"
)

// shortReady is for rolls that must halt. It leaves a busy machine time to bring the node itself back.
const shortReady = "--ready-timeout=20s"

// rollingPool is a pool whose machines come back by themselves, while a test waits in one of its methods.
type rollingPool struct {
	*pool
	// image is what the replacements are launched with, and onDown runs while a machine is away.
	image  []lab.NodeOption
	onDown func(*lab.Node)
	// away has each machine that went down, in that order, and launched each replacement.
	away, launched []*lab.Node
}

// newRollingPool adds that many nodes, and gives agents to all that the scene then has.
func newRollingPool(s *scene, size int, flags ...string) *rollingPool {
	s.t.Helper()
	return &rollingPool{pool: newPool(s, size, flags...), onDown: func(*lab.Node) {}}
}

// departures counts the reboots and the terminations that were asked for.
func (p *rollingPool) departures() int { return p.reboots() + len(p.aws.Calls(asgTerminate)) }

func (p *rollingPool) expectDepartures(want int) {
	p.t.Helper()
	if got := p.departures(); got != want {
		p.t.Fatalf("%d machines were rebooted or terminated, not %d", got, want)
	}
}

// tend plays the hosts and the group: it boots a machine that went down, and replaces one that was terminated.
func (p *rollingPool) tend() {
	p.t.Helper()
	if len(p.rebooted) > 0 {
		i := p.waitDown()
		p.away = append(p.away, p.nodes[i])
		p.onDown(p.nodes[i])
		p.bringUp(i)
	}
	for _, node := range p.waitTerminated(0) {
		if !slices.Contains(p.away, node) {
			p.away = append(p.away, node)
			p.onDown(node)
			p.replace(node)
		}
	}
}

// replace launches a machine in the zone of one that has gone.
func (p *rollingPool) replace(old *lab.Node) {
	p.t.Helper()
	options := slices.Clone(p.image)
	if zone := p.getNode(old).Labels[corev1.LabelTopologyZone]; zone != "" {
		options = append(options, lab.NodeLabel(corev1.LabelTopologyZone, zone))
	}
	must(p.t, old.Remove(p.ctx))
	p.waitToLaunch()
	node := p.addNode(fmt.Sprint("new-", len(p.launched)), options...)
	p.launched = append(p.launched, node)
	p.aws.AddGroup(awsfake.Group{Name: "workers"}, node.InstanceID)
	asgAgent(p.scene, node, p.aws, "--max-concurrent=5")
	p.waitReported(node)
}

// until tends the pool until the check passes. It fails at once if more machines than that have left.
func (p *rollingPool) until(most int, what string, check func() error) {
	p.t.Helper()
	for {
		// Each machine that leaves is progress, and starts the wait anew.
		before, done := len(p.away), false
		p.eventually(what, func() error {
			err := check()
			if got := p.departures(); got > most {
				p.t.Fatalf("%d machines were rebooted or terminated, and at most %d may be (%s: %v)", got, most, what, err)
			}
			p.tend()
			if done = err == nil; len(p.away) > before {
				return nil
			}
			return err
		})
		if done {
			return
		}
	}
}

// finish tends the pool until the command ends, and wants its exit status and so many departures in all. It returns the output.
func (p *rollingPool) finish(command *lab.Process, code, departures int) string {
	p.t.Helper()
	p.until(departures, "the command to end", func() error { return lab.Want(!command.Running(), "it shows:\n%s", command.Logs()) })
	if command.ExitCode() != code || p.departures() != departures {
		p.t.Fatalf("want exit %d after %d departures, got exit %d after %d:\n%s", code, departures, command.ExitCode(), p.departures(), command.Logs())
	}
	return command.Logs()
}

// expectHalt rolls the whole pool, and wants the roll to fail on its first node, for that workload.
func (p *rollingPool) expectHalt(workload string, flags ...string) {
	p.t.Helper()
	size := len(p.agents)
	text := p.finish(p.roll(append(flags, p.selector(), "--yes", "-o=json", shortReady)...), 1, 1)
	result := rollResultIn(p.scene, text)
	if result.Failed != 1 || result.Skipped != size-1 || !strings.Contains(result.detailOfFailure(p.away[0]), workload) {
		p.t.Errorf("want %s to have failed for %s, and the rest to be skipped:\n%s", p.away[0].Name, workload, text)
	}
}

// rollResult is what a script reads of `roll -o json`.
type rollResult struct {
	Done, Failed, Skipped int
	Nodes                 []struct{ Name, State, Detail string }
}

func (r rollResult) detailOfFailure(node *lab.Node) string {
	for _, n := range r.Nodes {
		if n.Name == node.Name && n.State == "failed" {
			return n.Detail
		}
	}
	return ""
}

// rollResultIn finds the result among the lines of progress.
func rollResultIn(s *scene, text string) (result rollResult) {
	s.t.Helper()
	_, rest, _ := strings.Cut("\n"+text, "\n{")
	if err := json.NewDecoder(strings.NewReader("{" + rest)).Decode(&result); err != nil {
		s.t.Fatalf("%v:\n%s", err, text)
	}
	return result
}

// addFlags restarts an agent with more flags.
func (s *scene) addFlags(agent *lab.Agent, flags ...string) {
	s.t.Helper()
	agent.Options.Flags = append(agent.Options.Flags, flags...)
	must(s.t, agent.Restart(s.ctx))
	must(s.t, agent.WaitReady(s.ctx))
}

// requireReboot gives one agent a sentinel file of its own, which exists.
func (p *rollingPool) requireReboot(i int, flags ...string) {
	p.t.Helper()
	sentinel := filepath.Join(p.t.TempDir(), "reboot-required")
	must(p.t, os.WriteFile(sentinel, nil, 0o600))
	p.addFlags(p.agents[i], append(flags, "--reboot-sentinel="+sentinel)...)
}

func (s *scene) requestOn(node *lab.Node) string {
	s.t.Helper()
	return s.getNode(node).Annotations[departure.RequestAnnotation]
}

// stays tends the pool for a period, in which no further machine may leave.
func (p *rollingPool) stays(period time.Duration, departures int) {
	p.t.Helper()
	end := time.Now().Add(period)
	p.until(departures, "a quiet "+period.String(), func() error { return lab.Want(time.Now().After(end), "it has not passed") })
}

//go:build integration

package integration

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/test/lab"
)

func TestAgentThatLostItsSlotKeepsItsMachine(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		action string
		away   func(*scene, *lab.Agent) (back func())
	}{
		"killed before a replacement": {"--replace", func(s *scene, agent *lab.Agent) func() {
			agent.Kill()
			return func() { must(s.t, agent.Start(s.ctx)) }
		}},
		"frozen before a reboot": {"--reboot", func(_ *scene, agent *lab.Agent) func() {
			agent.Signal(syscall.SIGSTOP)
			return func() { agent.Signal(syscall.SIGCONT) }
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			p := newRollingPool(s, 2, "--max-concurrent=1")
			for _, node := range s.nodes {
				s.pod("held-"+node.Name, lab.OnNode(node), lab.Label(lab.AppLabel, "held"))
			}
			s.budget("held", 2)
			s.expect(0, []string{"roll", p.selector(), c.action, "--yes", "--wait=false"})
			s.waitSlots(1)
			slot := fleetSlots(s)[0]
			i := slices.IndexFunc(s.nodes, func(n *lab.Node) bool { return n.Name == *slot.Spec.HolderIdentity })
			node, other := s.nodes[i], s.nodes[1-i]
			s.waitEvent(node, "PodBlocked", "held")

			back := c.away(s, p.agents[i])
			// The slot would take 90 s to expire.
			_, err := s.Client.CoordinationV1().Leases(s.namespace).Patch(s.ctx, slot.Name, types.MergePatchType, []byte(`{"spec":{"leaseDurationSeconds":2}}`), metav1.PatchOptions{})
			must(t, err)
			s.waitSlots(0)
			asgWaitInService(s, other)
			fleetOccupy(s, time.Hour)
			asgLiftBudget(s, "held")

			back()
			p.until(0, "the node to go back into service", func() error { return lab.Want(asgInService(s.getNode(node)), "it has not") })
			p.stays(2*time.Second, 0)
		})
	}
}

func TestRollRefusesANodeThatWasAskedToDrainDuringItsQuestion(t *testing.T) {
	s := newScene(t)
	p := newRollingPool(s, 1)
	node := s.nodes[0]
	s.pod("held", lab.Grace(5*time.Second))
	s.budget("held", 1)
	home := t.TempDir()
	cmd, err := lab.Command(home, "roll", p.selector(), "--reboot", "--kubeconfig="+s.Kubeconfig)
	must(t, err)
	stdin, keyboard, err := os.Pipe()
	must(t, err)
	defer stdin.Close()
	defer keyboard.Close()
	cmd.Stdin = stdin
	roll, err := lab.StartProcess(cmd, filepath.Join(home, "log"))
	must(t, err)
	t.Cleanup(roll.Kill)
	requestWaitShown(s, roll, "Start the roll?")

	requestStart(s, node, "--within=35s")
	s.waitNode(node, "the drain's request", func(n *corev1.Node) bool { return n.Annotations[departure.RequestAnnotation] != "" })
	asked := s.requestOn(node)
	_, err = keyboard.WriteString("y\n")
	must(t, err)
	s.eventually("the roll to end", func() error {
		if now := s.requestOn(node); now != asked {
			t.Fatalf("the request %s became %s", asked, now)
		}
		return lab.Want(!roll.Running(), "it shows:\n%s", roll.Logs())
	})
	p.finish(roll, 1, 0)
	s.waitSignalled(node, "held")
}

func TestRollIsNotRepeatedWithoutANewID(t *testing.T) {
	t.Parallel()
	for _, action := range []string{"--reboot", "--replace"} {
		t.Run(action[2:], func(t *testing.T) {
			s := newScene(t)
			p := newRollingPool(s, 1)
			args := []string{p.selector(), action, "--yes"}
			p.finish(p.roll(args...), 0, 1)

			if text := p.finish(p.roll(args...), 1, 1); !strings.Contains(text, "--id") {
				t.Errorf("the refusal does not name --id:\n%s", text)
			}
			p.finish(p.roll(append(args, "--id=again")...), 0, 2)
		})
	}
}

func TestRollWithItsIDJoinsAndThenReportsItsSuccess(t *testing.T) {
	s := newScene(t)
	p := newRollingPool(s, 2)
	args := []string{p.selector(), "--replace", "--yes", "--id=image-42", "-o=json"}
	first := p.roll(args...)
	must(t, first.WaitUntil(s.ctx, "the first termination", func() error { return lab.Want(p.departures() > 0, "there is none") }))
	first.Kill()

	// The first retry joins the roll, and the others come after its end.
	for _, flags := range [][]string{nil, nil, {"--namespace=" + s.namespace}} {
		if text := p.finish(p.roll(append(flags, args...)...), 0, 2); rollResultIn(s, text).Done != 2 {
			t.Errorf("want 2 nodes done:\n%s", text)
		}
	}
}

func TestRollWithItsIDReportsAnEndThatNoCommandSaw(t *testing.T) {
	s := newScene(t)
	p := newRollingPool(s, 1)
	args := []string{p.selector(), "--reboot", "--yes", "--id=kernel-7"}
	p.finish(p.roll(append(args, "--dry-run")...), 0, 0)
	s.expect(0, slices.Concat([]string{"roll", "--wait=false"}, args))
	p.until(1, "the reboot", func() error { return lab.Want(len(p.away) == 1, "there is none") })
	s.waitSlots(0)
	asgWaitInService(s, s.nodes[0])

	p.finish(p.roll(args...), 0, 1)
}

func TestRollWithItsIDReportsItsFailureAgain(t *testing.T) {
	s := newScene(t)
	p := newRollingPool(s, 2)
	s.daemonSet("cni")
	p.onDown = func(node *lab.Node) { node.SetStartHealth("cni", lab.Crashing) }

	for range 2 {
		p.expectHalt("cni", "--reboot", "--id=kernel-7")
	}
}

func TestRequestThatNoAgentTookUpExpires(t *testing.T) {
	const answerTimeout = 2 * time.Second
	s := newScene(t)
	p := newRollingPool(s, 1)
	node, agent := s.nodes[0], p.agents[0]
	s.pod("web")
	agent.Kill()
	s.expect(0, []string{"roll", p.selector(), "--replace", "--yes", "--wait=false", "--answer-timeout=" + answerTimeout.String()})
	p.stays(2*answerTimeout, 0)

	must(t, agent.Start(s.ctx))
	must(t, agent.WaitReady(s.ctx))
	p.stays(6*time.Second, 0)
	s.expectSignalled(node, "web", 0)

	// Nor does it stand in the way of the next request.
	p.finish(requestStart(s, node), 0, 0)
}

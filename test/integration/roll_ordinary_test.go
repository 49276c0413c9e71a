//go:build integration

package integration

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/test/lab"
)

func TestOrdinaryClusterRollsToItsEndWithNoFlag(t *testing.T) {
	t.Parallel()
	for _, action := range []string{"--reboot", "--replace"} {
		t.Run(action[2:], func(t *testing.T) {
			s := newScene(t)
			p := newRollingPool(s, 2)
			rolled := slices.Clone(s.nodes)
			// If the scale-down deletes a surged pod that exits before it is given back, the ReplicaSet waits 5 minutes to see that.
			s.deployment("web", 4, lab.ReadyAfter(time.Second), lab.ExitAfter(4*time.Second))
			must(t, s.RunOperator(s.ctx, s.namespace, "db", 2, s.pinned(lab.ReadyAfter(time.Second))...))
			runners, err := s.CustomOwner(s.ctx, s.namespace, "RunnerSet", "ci")
			must(t, err)
			for i, node := range rolled {
				task := []lab.PodOption{lab.Select(corev1.LabelHostname, node.Name), lab.Label(lab.AppLabel, "task"), lab.RunsOnce()}
				s.barePod(fmt.Sprint("bare-runner-", i), task...)
				s.barePod(fmt.Sprint("owned-runner-", i), append(task, lab.OwnedBy(runners))...)
				_, err := s.Client.BatchV1().Jobs(s.namespace).Create(s.ctx, lab.Job(fmt.Sprint("report-", i), s.pinned(task...)...), metav1.CreateOptions{})
				must(t, err)
			}
			s.eventually("the tasks to run", func() error {
				return lab.Want(countRuns(runsOn(rolled, "task"), lab.PodRun.Serving) == 6, "not all do")
			})
			outside := s.node("outside")
			s.daemonSet("logs")
			health := []lab.Health{lab.Crashing, lab.Healthy, lab.Unready}
			s.meanwhile(time.Second, func() {
				outside.SetHealth("logs", health[0])
				health = append(health[1:], health[0])
			})

			command := p.roll(p.selector(), action, "--yes")
			left := slices.Clone(rolled)
			for len(left) > 0 {
				i := -1
				p.until(2, "the next node to start", func() error {
					out := fleetOut(s)
					if i = slices.IndexFunc(left, func(n *lab.Node) bool { return slices.Contains(out, n.Name) }); i < 0 && !command.Running() {
						t.Fatalf("the roll has ended:\n%s", command.Logs())
					}
					return lab.Want(i >= 0, "the roll shows:\n%s", command.Logs())
				})
				s.scale("web", len(left)+1) // an autoscaler
				s.consistently(3*time.Second, "the tasks to go on", func() error {
					return lab.Want(!slices.ContainsFunc(left[i].RunsOf("task"), wasSignalled), "one was signalled")
				})
				left[i].SetHealth("task", lab.Completed)
				left = slices.Delete(left, i, i+1)
			}
			p.finish(command, 0, 2)
			s.waitServing("web", 2)
			s.waitServing("db", 2)
			s.expectAtLeast(2, "web", lab.PodRun.ReadyAt)
			s.expectAtLeast(1, "db", lab.PodRun.ReadyAt)
		})
	}
}

func TestRollPassesWorkloadsThatWereAlreadyDown(t *testing.T) {
	s := newScene(t)
	p := newRollingPool(s, 1)
	node := s.nodes[0]
	s.deployment("broken", 2)
	s.statefulSet("single", 1, nil)
	s.daemonSet("broken-daemon")
	for _, app := range []string{"broken", "broken-daemon"} {
		node.SetHealth(app, lab.Crashing)
	}
	s.eventually("the pods to fail", func() error {
		ready := func(pod corev1.Pod) bool { return pod.Status.ContainerStatuses[0].Ready }
		return lab.Want(!slices.ContainsFunc(slices.Concat(s.livePods("broken"), s.livePods("broken-daemon")), ready), "one is ready")
	})
	s.node("spare", lab.BadImage("broken", lab.Crashing))

	p.finish(p.roll(p.selector(), "--reboot", "--yes"), 0, 1)
}

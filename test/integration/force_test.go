//go:build integration

package integration

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/test/lab"
)

func TestRollReplacesLocalDataOnlyWithForce(t *testing.T) {
	s := newScene(t)
	p := newRollingPool(s, 3)
	volumes := s.localVolumes()
	s.statefulSet("db", 3, volumes)

	// Without --yes, the refusal comes in place of the question.
	for _, flags := range [][]string{{"--yes"}, nil} {
		text := p.finish(p.roll(append(flags, p.selector(), "--replace")...), 1, 0)
		if !containsAll(text, "--force") || !containsAll(text, volumes[0].Name) && !containsAll(text, "data-db-0") || containsAll(text, "Start the roll?") {
			t.Errorf("want a refusal that names the volume and --force:\n%s", text)
		}
	}
	for _, node := range s.nodes {
		if s.expectSignalled(node, "db", 0); s.requestOn(node) != "" {
			t.Errorf("%s was asked to leave", node.Name)
		}
	}

	s.expect(0, []string{"roll", s.nodes[0].Name, "--replace", "--yes", "--force", "--wait=false"})
	p.waitTerminated(1)
}

func TestAgentKeepsALocalVolumeThatNoPodUses(t *testing.T) {
	t.Parallel()
	for name, ask := range map[string]func(*scene, *lab.Node){
		"request": func(s *scene, node *lab.Node) {
			text, err := departure.Encode(&departure.Request{ID: "by-hand", Action: departure.Replace})
			must(s.t, err)
			s.annotate(node, departure.RequestAnnotation, text)
		},
		"rebalance": func(_ *scene, node *lab.Node) { node.IMDS.SetRebalance(time.Now()) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			p := newRollingPool(s, 1, rebalanceReplaces()...)
			node := s.nodes[0]
			must(t, s.BindVolume(s.ctx, s.namespace, "archive", lab.LocalVolume(node)))

			ask(s, node)
			p.stays(8*time.Second, 0)
		})
	}
}

func TestDrainEvictsABarePodOnlyWithForce(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.barePod("notebook")
	s.agent(node)
	s.waitReported(node)

	for _, flags := range [][]string{nil, {"--within=5s"}} {
		code, text := s.drain(node, flags...)
		s.expectSignalled(node, "notebook", 0)
		if code != 1 || !containsAll(text, "notebook", "--force") || s.requestOn(node) != "" {
			t.Fatalf("with %q, want a refusal that names the pod and --force, and no request; got exit %d:\n%s", flags, code, text)
		}
	}

	requestWaitExit(s, requestStart(s, node, "--force"), 0)
	s.expectSignalled(node, "notebook", 1)
}

func TestAgentKeepsABarePodUntilADeadline(t *testing.T) {
	t.Parallel()
	for name, ask := range map[string]func(*scene, *lab.Node){
		"request":   func(s *scene, node *lab.Node) { s.request(node, 0) },
		"rebalance": func(_ *scene, node *lab.Node) { node.IMDS.SetRebalance(time.Now()) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			node := s.node("a")
			s.barePod("notebook", lab.Grace(5*time.Second))
			s.agent(node, "--on-rebalance=drain", "--rebalance-min-age=0s")

			ask(s, node)
			s.consistently(6*time.Second, "the pod to stay", func() error { return lab.Want(node.Run("notebook").Serving(), "it was signalled") })

			deadline := spotNotice(node, 35*time.Second)
			s.signalledBy(node, "notebook", deadline.Add(-5*time.Second))
		})
	}
}

func TestDrainPassesABarePodThatHasFinished(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.barePod("migration", lab.RunsOnce())
	node.SetHealth("migration", lab.Completed)
	s.eventually("the pod to finish", func() error {
		pod, err := s.Client.CoreV1().Pods(s.namespace).Get(s.ctx, "migration", metav1.GetOptions{})
		must(t, err)
		return lab.Want(pod.Status.Phase == "Succeeded", "it is %s", pod.Status.Phase)
	})
	s.agent(node)

	requestWaitExit(s, requestStart(s, node), 0)
}

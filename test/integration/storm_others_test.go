//go:build integration && storm

package integration

import (
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/workload"
	"github.com/nodesteward/nodesteward/test/lab"
)

// stormDaemon runs on every node, and no drain stops it.
const stormDaemon = "cni"

// stormRollOut gives some Deployments a new template. Their strategy allows no pod to be down.
func stormRollOut(s *scene) {
	const patch = `{"spec":{"template":{"metadata":{"annotations":{"version":"2"}}}}}`
	for _, name := range []string{"single-0", "single-1", "single-budget-0", "pair-budget-0", "three-0", "three-1", "three-budget-0"} {
		_, err := s.Client.AppsV1().Deployments(s.namespace).Patch(s.ctx, name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
		must(s.t, err)
	}
}

// stormKubectl drains nodes as an administrator would, who runs the command again if it fails, and uncordons them afterwards.
type stormKubectl struct {
	*scene
	running map[*lab.Node]*lab.Process
	// unguarded is when the webhook could not answer. It fails open, so a pod that kubectl evicts then gets no replacement first.
	unguarded [][2]time.Time
	nodes     []*lab.Node
}

func (k *stormKubectl) drain(node *lab.Node) {
	k.nodes, k.running[node] = append(k.nodes, node), k.kubectlDrain(node)
}

// pending returns how many have yet to end.
func (k *stormKubectl) pending() int {
	for node, kubectl := range k.running {
		switch {
		case kubectl.Running():
		case kubectl.ExitCode() != 0:
			k.running[node] = k.kubectlDrain(node)
		default:
			k.cordon(node, false)
			delete(k.running, node)
		}
	}
	return len(k.running)
}

// whileUnguarded notes the time from now until the webhook answers again.
func (k *stormKubectl) whileUnguarded(outage func()) {
	from := time.Now()
	outage()
	k.eventually("the webhook", func() error { return k.ProbeWebhook(k.ctx, k.namespace) })
	k.unguarded = append(k.unguarded, [2]time.Time{from, time.Now().Add(time.Second)})
}

// gotPast counts an app's pods that kubectl evicted in such a time, or that a rollout deleted then.
// A ReplicaSet whose watch is broken still counts a surged pod as its own, and scales down by deleting a ready one.
func (k *stormKubectl) gotPast(app string) int {
	return countRuns(runsOn(k.scene.nodes, app), func(run lab.PodRun) bool {
		byKubectl := slices.ContainsFunc(k.nodes, func(n *lab.Node) bool { return n.Name == run.Pod.Spec.NodeName })
		if !byKubectl && workload.Condition(run.Pod, corev1.DisruptionTarget).Status == corev1.ConditionTrue {
			return false
		}
		return slices.ContainsFunc(k.unguarded, func(t [2]time.Time) bool {
			return !run.Deleted.Before(t[0].Truncate(time.Second)) && run.Deleted.Before(t[1])
		})
	})
}

// stormExpectOneAtATime wants the roll to have stopped no pod of a StatefulSet while another was down.
// A second is left for the news to travel, since a spot notice or kubectl may take a pod in the same moment.
func stormExpectOneAtATime(s *scene, app stormApp, rolled []*lab.Node) {
	if !strings.HasPrefix(app.name, "stateful") {
		return
	}
	for _, stopped := range runsOn(rolled, app.name) {
		at := stopped.Signalled.Add(-time.Second)
		serving := countRuns(runsOn(s.nodes, app.name), func(run lab.PodRun) bool {
			return !run.Started.IsZero() && run.Started.Before(stopped.Signalled) && (run.Signalled.IsZero() || run.Signalled.After(at))
		})
		if !stopped.Started.IsZero() && wasSignalled(stopped) && serving < app.replicas {
			s.t.Errorf("the roll stopped %s while %d pods served:\n%s", stopped.Pod.Name, serving, stormStory(s, app.name, stopped.Signalled))
		}
	}
}

//go:build integration

package integration

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/surge"
	"github.com/nodesteward/nodesteward/test/lab"
)

// surgeHeld surges all pods of the Deployment "web" on a spot notice. Their replacements wait for the spare node's health.
func surgeHeld(t *testing.T, replicas int) (s *scene, node, spare *lab.Node) {
	s = newScene(t)
	node = s.node("a")
	s.deployment("web", int32(replicas), lab.Grace(5*time.Second), lab.ReadyAfter(2*time.Second))
	spare = s.node("b", lab.BadImage("web", lab.Creating))
	s.agent(node)
	spotNotice(node, 2*time.Minute)
	s.waitSurged("web", 2*replicas)
	return s, node, spare
}

func TestSurgedPodsServeThroughAChangeOfTheirDeployment(t *testing.T) {
	t.Parallel()
	setVersion := func(s *scene, version string) {
		s.patchDeployment("web", `{"spec":{"template":{"metadata":{"labels":{"version":`+version+`}}}}}`)
		s.waitObserved("web")
	}
	for name, change := range map[string]func(*scene){
		"a new template":                func(s *scene) { setVersion(s, `"2"`) },
		"a template that is taken back": func(s *scene) { setVersion(s, `"2"`); setVersion(s, "null") },
		"kubectl replace": func(s *scene) {
			// A manifest has none of the controller's annotations.
			d := s.getDeployment("web")
			d.ObjectMeta = metav1.ObjectMeta{Name: d.Name}
			_, err := s.Client.AppsV1().Deployments(s.namespace).Update(s.ctx, d, metav1.UpdateOptions{})
			must(s.t, err)
			s.waitObserved("web")
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, node, spare := surgeHeld(t, 3)
			change(s)
			s.consistently(6*time.Second, "the old pods to stay", func() error {
				return lab.Want(!slices.ContainsFunc(node.RunsOf("web"), wasSignalled), "one was signalled, and no replacement is ready")
			})

			spare.SetHealth("web", lab.Healthy)
			s.waitFinished(node)
			s.waitServing("web", 3)
			s.expectAtLeast(3, "web", lab.PodRun.ReadyAt)
		})
	}
}

func TestSurgedPodsOutliveAnOrphaningDelete(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.deployment("web", 2)
	spare := s.node("b", lab.BadImage("web", lab.Creating))
	s.agent(node)
	command := requestStart(s, node)
	s.waitSurged("web", 4)

	deployments := s.Client.AppsV1().Deployments(s.namespace)
	must(t, deployments.Delete(s.ctx, "web", metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)}))
	s.eventually("the Deployment to go", func() error {
		left, err := deployments.List(s.ctx, metav1.ListOptions{})
		must(t, err)
		return lab.Want(len(left.Items) == 0, "it is still there")
	})
	// What is left is a ReplicaSet with no owner, of which one pod may be down.
	s.consistently(6*time.Second, "a pod to stay", func() error {
		return lab.Want(slices.ContainsFunc(node.RunsOf("web"), lab.PodRun.Serving), "both were signalled, and no replacement is ready")
	})

	spare.SetHealth("web", lab.Healthy)
	requestWaitExit(s, command, 0)
	s.waitServing("web", 2)
	s.expectAtLeast(1, "web", lab.PodRun.ReadyAt)
}

// holdFirstDeletion holds the first deletion of a pod in a webhook, whoever asks. held says whether it has come.
func (s *scene) holdFirstDeletion() (held *atomic.Bool, release func()) {
	s.t.Helper()
	held, released := new(atomic.Bool), make(chan struct{})
	var probed atomic.Bool
	s.admit(registrationv1.Delete, "pods", 30*time.Second, func(ctx context.Context, r *admissionv1.AdmissionRequest) string {
		if r.DryRun != nil && *r.DryRun {
			probed.Store(true)
		} else if held.CompareAndSwap(false, true) {
			select {
			case <-released:
			case <-ctx.Done():
			}
		}
		return ""
	})
	// admit's second condition leaves out all callers but the agents.
	webhooks := s.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations()
	list, err := webhooks.List(s.ctx, metav1.ListOptions{})
	must(s.t, err)
	for _, webhook := range list.Items {
		if strings.HasPrefix(webhook.Name, s.namespace) {
			_, err := webhooks.Patch(s.ctx, webhook.Name, types.JSONPatchType, []byte(`[{"op":"remove","path":"/webhooks/0/matchConditions/1"}]`), metav1.PatchOptions{})
			must(s.t, err)
		}
	}
	s.eventually("the webhook to see every deletion", func() error {
		err := s.Client.CoreV1().Pods(s.namespace).DeleteCollection(s.ctx, metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}, metav1.ListOptions{})
		return lab.Want(probed.Load(), "it does not (%v)", err)
	})
	release = sync.OnceFunc(func() { close(released) })
	s.t.Cleanup(release)
	return held, release
}

// A ReplicaSet that has deleted a pod does nothing more until it sees one of its own pods go, or 5 minutes have passed.
func TestReplicaSetSeesTheEndOfAPodThatSurgedWhileItWasDeleted(t *testing.T) {
	t.Parallel()
	t.Run("deleted first", func(t *testing.T) { scaleDownBesideASurge(newScene(t), 2, false) })
	t.Run("evicted first, beside a new pod", func(t *testing.T) { scaleDownBesideASurge(newScene(t), 3, true) })
}

// scaleDownBesideASurge scales a Deployment of two to peak, and then down by one, while the agent's patch is on its way.
func scaleDownBesideASurge(s *scene, peak int, evictedFirst bool) {
	node, _ := s.node("a"), s.node("b")
	s.deployment("web", 2, lab.OnePerNode(), lab.ExitAfter(5*time.Second))
	s.node("c")
	s.node("d")
	const deleteFirst = `{"metadata":{"annotations":{"` + corev1.PodDeletionCost + `":"-1"}}}`
	_, err := s.Client.CoreV1().Pods(s.namespace).Patch(s.ctx, node.Run("web").Pod.Name, types.MergePatchType, []byte(deleteFirst), metav1.PatchOptions{})
	must(s.t, err)
	deleting, release := s.holdFirstDeletion()
	// The agent decides on a Deployment of two, and its patch arrives while the ReplicaSet's deletion is on its way.
	var patching, patched atomic.Bool
	s.agentBehind(node, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodPatch && strings.Contains(r.URL.Path, "/pods/") && !r.URL.Query().Has("dryRun") {
			patching.Store(true)
			_ = lab.Wait(r.Context(), lab.Patience, "the deletion", func() error { return lab.Want(deleting.Load(), "there is none") })
			defer patched.Store(true)
		}
		next.ServeHTTP(w, r)
	})

	s.request(node, 0)
	s.eventually("the agent to begin the surge", func() error { return lab.Want(patching.Load(), "it has not") })
	s.scale("web", peak)
	s.waitServing("web", peak)
	s.scale("web", peak-1)
	s.eventually("the agent's patch", func() error { return lab.Want(patched.Load(), "it is still held") })
	if evictedFirst {
		s.waitSignalled(node, "web")
	}
	release()
	s.scale("web", 3)

	s.waitServing("web", 3)
	s.waitFinished(node)
	s.expectAtLeast(1, "web", lab.PodRun.ReadyAt)
}

func TestCleanupGivesBackAReplacedPodThatItsBudgetHolds(t *testing.T) {
	s := strandSurge(t)
	s.finishStart(s.replacement)
	s.budget("web", 2)
	s.pod("canary", lab.Label(lab.AppLabel, "web"), lab.WithHealth(lab.Crashing))

	s.cleanUp("", 0)
	// Its ReplicaSet may then delete either pod, which is not the command's doing.
	s.eventually("the old pod to be its ReplicaSet's", func() error {
		old := s.leaving.Run("web")
		if wasSignalled(old) && surge.IsDetached(old.Pod) {
			t.Fatal("the pod was deleted past its budget")
		}
		return lab.Want(!surge.IsDetached(old.Pod), "it is detached")
	})
}

func TestDrainReadsAReplicaSetOnceForAllItsPods(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	must(t, s.RunReplicaSet(s.ctx, s.namespace, lab.ReplicaSet("workers", 110, s.pinned()...)))
	s.agent(node)

	spotNotice(node, 2*time.Minute)
	s.waitFinished(node)
	reads := slices.DeleteFunc(s.requests(node), func(r lab.Request) bool { return r.Resource != "replicasets" })
	if len(reads) > 1 {
		t.Errorf("the ReplicaSet was read %d times", len(reads))
	}
}

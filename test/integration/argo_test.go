//go:build integration && argo

package integration

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/rest"

	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/otherdrains"
)

var (
	rolloutsPath = flag.String("rollouts", "", "the binary of Argo's rollouts-controller")
	rolloutsCRDs = flag.String("rollouts-crds", "", "the folder with its CRDs")
)

const (
	argoHash      = "rollouts-pod-template-hash"
	argoCanary    = `{"canary":{"steps":[{"setWeight":50},{"pause":{}}]}}`
	argoBlueGreen = `{"blueGreen":{"activeService":"web","autoPromotionEnabled":false,"scaleDownDelaySeconds":1}}`
)

// argoRollout is the Rollout "web", with all its pods on one node.
type argoRollout struct {
	*scene
	leaving, spare *lab.Node
}

type argoStatus struct {
	Phase, StableRS, CurrentPodHash string
	CurrentStepIndex                int
	Abort                           bool
}

func newArgoRollout(s *scene, replicas int, strategy string) argoRollout {
	r := argoRollout{s, s.node("a"), s.node("b")}
	_, err := s.Client.CoreV1().Services(s.namespace).Create(s.ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "web"},
		Spec:       corev1.ServiceSpec{Selector: map[string]string{lab.AppLabel: "web"}, Ports: []corev1.ServicePort{{Port: 80}}},
	}, metav1.CreateOptions{})
	pod, marshalErr := json.Marshal(lab.Template("web", s.pinned(lab.PreferNode(r.leaving), lab.ReadyAfter(2*slowStart))...))
	must(s.t, errors.Join(err, marshalErr))
	must(s.t, s.Apply(s.ctx, strings.NewReader(fmt.Sprintf(`{"apiVersion":"argoproj.io/v1alpha1","kind":"Rollout","metadata":{"namespace":%q,"name":"web"},`+
		`"spec":{"replicas":%d,"selector":{"matchLabels":{"app":"web"}},"template":%s,"strategy":%s}}`, s.namespace, replicas, pod, strategy)), "Rollout"))
	r.waitPhase("Healthy")
	return r
}

func (r argoRollout) call(request *rest.Request, subresource ...string) []byte {
	r.t.Helper()
	body, err := request.AbsPath(append([]string{"/apis/argoproj.io/v1alpha1/namespaces", r.namespace, "rollouts/web"}, subresource...)...).
		SetHeader("Accept", "application/json").DoRaw(r.ctx)
	must(r.t, err)
	return body
}

func (r argoRollout) patch(patch string, subresource ...string) {
	r.call(r.Client.CoreV1().RESTClient().Patch(types.MergePatchType).Body([]byte(patch)), subresource...)
}

func (r argoRollout) waitPhase(phase string) argoStatus {
	r.t.Helper()
	var rollout struct{ Status argoStatus }
	r.eventually("the Rollout to be "+phase, func() error {
		err := json.Unmarshal(r.call(r.Client.CoreV1().RESTClient().Get()), &rollout)
		return errors.Join(err, lab.Want(rollout.Status.Phase == phase, "it is %+v", rollout.Status))
	})
	return rollout.Status
}

// pauseHalfway starts a rollout, and waits until it pauses with that many pods.
func (r argoRollout) pauseHalfway(pods int) argoStatus {
	r.patch(`{"spec":{"template":{"metadata":{"annotations":{"version":"2"}}}}}`)
	r.waitPhase("Paused")
	r.waitSettled("web", pods)
	return r.waitPhase("Paused")
}

// drainKeepingEachVersion wants that many pods of each of the Rollout's two ReplicaSets throughout.
func (r argoRollout) drainKeepingEachVersion(paused argoStatus, each int) {
	began := time.Now()
	r.protect(r.leaving)
	r.waitDrained(r.kubectlDrain(r.leaving))
	r.waitSettled("web", 2*each)
	for _, hash := range []string{paused.StableRS, paused.CurrentPodHash} {
		runs := slices.DeleteFunc(slices.Concat(r.leaving.RunsOf("web"), r.spare.RunsOf("web")), func(run lab.PodRun) bool { return run.Pod.Labels[argoHash] != hash })
		if short := lab.TimeShort(runs, each, began, time.Now()); short > 0 {
			r.t.Errorf("the version %s was short for %s", hash, short)
		}
	}
	if after := r.waitPhase("Paused"); after != paused {
		r.t.Errorf("the rollout was at %+v, and is at %+v", paused, after)
	}
}

// promote is kubectl argo rollouts promote.
func (r argoRollout) promote(pods int) {
	r.patch(`{"status":{"pauseConditions":null}}`, "status")
	r.waitPhase("Healthy")
	r.waitSettled("web", pods)
}

func TestArgo(t *testing.T) {
	if *rolloutsPath == "" {
		t.Fatal("run make test-argo ROLLOUTS=path CRDS=folder; docs/testing.md says what to build")
	}
	// The controller listens on every interface.
	must(t, lab.RequireIsolation())
	must(t, lab.RaiseLoopback())
	cluster := newPrivateScene(t, lab.Options{})
	must(t, otherdrains.InstallCRDs(cluster.ctx, cluster.Cluster, *rolloutsCRDs))
	cmd := exec.Command(*rolloutsPath, "--kubeconfig="+cluster.Kubeconfig, "--leader-elect=false")
	cmd.Env = []string{"HOME=" + cluster.Dir, "AWS_EC2_METADATA_DISABLED=true", "GCE_METADATA_HOST=127.0.0.1:1"}
	controller, err := cluster.StartProcess(cmd, filepath.Join(cluster.Dir, "argo.log"))
	must(t, err)
	must(t, controller.WaitUntil(cluster.ctx, "the controller", func() error {
		return lab.Want(strings.Contains(controller.Logs(), "Started controller"), "it has not started")
	}))

	single := func(strategy string, budget func(*scene)) func(*scene) {
		return func(s *scene) {
			r := newArgoRollout(s, 1, strategy)
			budget(s)
			s.protect(r.leaving)
			s.waitDrained(s.kubectlDrain(r.leaving))
			s.waitSettled("web", 1)
			s.expectNeverBelow("web", 1)
			r.waitPhase("Healthy")
		}
	}
	none := func(*scene) {}
	for name, test := range map[string]func(*scene){
		"a canary":                 single(argoCanary, none),
		"blue-green":               single(argoBlueGreen, none),
		"a budget of minAvailable": single(argoCanary, func(s *scene) { s.budget("web", 1) }),
		"a budget of maxUnavailable": single(argoCanary, func(s *scene) {
			budget := lab.Budget("web", 0)
			budget.Spec.MinAvailable, budget.Spec.MaxUnavailable = nil, new(intstr.FromInt32(0))
			must(s.t, s.ApplyBudget(s.ctx, s.namespace, budget))
		}),
		"a spot notice": func(s *scene) {
			r := newArgoRollout(s, 2, argoCanary)
			s.agent(r.leaving)
			spotNotice(r.leaving, 2*lab.Patience)
			s.waitFinished(r.leaving)
			s.waitSettled("web", 2)
			s.expectNeverBelow("web", 2)
		},
		"a paused canary": func(s *scene) {
			r := newArgoRollout(s, 4, argoCanary)
			r.drainKeepingEachVersion(r.pauseHalfway(4), 2)
			r.promote(4)
		},
		"a blue-green preview": func(s *scene) {
			r := newArgoRollout(s, 1, argoBlueGreen)
			r.drainKeepingEachVersion(r.pauseHalfway(2), 1)
			r.promote(1)
		},
		"a promotion in the middle of a surge": func(s *scene) {
			r := newArgoRollout(s, 2, argoCanary)
			r.pauseHalfway(2)
			s.protect(r.leaving)
			s.setFull(r.spare, true)
			kubectl := s.kubectlDrain(r.leaving)
			s.waitSurged("web", 4)
			r.patch(`{"status":{"pauseConditions":null}}`, "status")
			s.setFull(r.spare, false)
			s.waitDrained(kubectl)
			r.waitPhase("Healthy")
			s.waitSettled("web", 2)
			s.expectNeverBelow("web", 2)
		},
		"a cancelled drain": func(s *scene) {
			r := newArgoRollout(s, 1, argoBlueGreen)
			s.protect(r.leaving)
			s.setFull(r.spare, true)
			kubectl := s.kubectlDrain(r.leaving)
			s.waitSurged("web", 2)
			kubectl.Kill()
			s.cordon(r.leaving, false)
			s.waitSettled("web", 1)
			r.waitPhase("Healthy")
			must(s.t, lab.Want(r.leaving.Run("web").Serving(), "the pod was signalled"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(sceneOn(t, cluster.Cluster))
		})
	}
}

//go:build integration

package integration

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/test/lab"
)

// memoryLimitMiB leaves a margin under the chart's limit of 128 MiB.
const memoryLimitMiB = 100

// memoryRig is one node on a control plane of its own, whose agent sees the cluster through a crowd.
type memoryRig struct {
	*lab.Cluster
	b     *testing.B
	node  *lab.Node
	crowd *lab.Crowd
}

func newMemoryRig(b *testing.B, extraPods int) *memoryRig {
	r := &memoryRig{b: b}
	var err error
	r.Cluster, err = lab.Start(b.Context(), lab.Options{})
	r.check(err)
	b.Cleanup(r.Close)
	r.node, err = r.AddNode(b.Context(), "leaving")
	r.check(err)
	r.crowd = &lab.Crowd{Cluster: r.Cluster, Namespace: metav1.NamespaceDefault, Extra: extraPods}
	return r
}

func (r *memoryRig) check(err error) {
	r.b.Helper()
	if err != nil {
		r.b.Fatal(err)
	}
}

// startAgent returns once the agent has listed its node's pods, and watches them.
func (r *memoryRig) startAgent() *lab.Agent {
	ctx := r.b.Context()
	var watches atomic.Bool
	proxy, err := r.node.StartProxy(ctx, lab.AgentNamespace, func(w http.ResponseWriter, request *http.Request, next http.Handler) {
		if query := request.URL.Query(); strings.HasSuffix(request.URL.Path, "/pods") && query.Has("watch") && !query.Has("sendInitialEvents") {
			watches.Store(true)
		}
		r.crowd.Intercept(w, request, next)
	})
	r.check(err)
	r.b.Cleanup(proxy.Close)
	agent, err := r.node.StartAgent(ctx, lab.AgentOptions{
		Flags: []string{"--kubeconfig=" + proxy.Kubeconfig, "--lb-wait=0s", "--lb-linger=0s", "--kubelet-unit=", "--on-shutdown=ignore"},
	})
	r.check(err)
	r.b.Cleanup(agent.Kill)
	r.check(agent.WaitReady(ctx))
	r.check(agent.WaitUntil(ctx, "the agent to watch its pods", func() error { return lab.Want(watches.Load(), "it does not") }))
	return agent
}

func (r *memoryRig) reportPeak(agent *lab.Agent) {
	proc, err := procfs.NewProc(agent.PID())
	r.check(err)
	status, err := proc.NewStatus()
	r.check(err)
	peak := float64(status.VmHWM) / (1 << 20)
	r.b.ReportMetric(0, "ns/op")
	r.b.ReportMetric(peak, "peak-MiB")
	if peak > memoryLimitMiB {
		r.b.Errorf("the agent's peak was %.0f MiB, over %d", peak, memoryLimitMiB)
	}
}

// padded adds about so many bytes to a pod, in variables of 100 bytes each.
func padded(size int) lab.PodOption {
	return func(pod *corev1.PodTemplateSpec) {
		for i := range size / 100 {
			variable := corev1.EnvVar{Name: fmt.Sprintf("SETTING_%06d", i), Value: strings.Repeat("x", 80)}
			pod.Spec.Containers[0].Env = append(pod.Spec.Containers[0].Env, variable)
		}
	}
}

// BenchmarkMemoryOfASurge has a spot notice on a node with one pod each of 20 large Deployments, whose pods have 10 kB.
func BenchmarkMemoryOfASurge(b *testing.B) {
	const deployments = 20
	for _, replicas := range []int{500, 5000} {
		b.Run(fmt.Sprint(replicas, "-replicas"), func(b *testing.B) {
			ctx, r := b.Context(), newMemoryRig(b, replicas-1)
			for i := range deployments {
				r.check(r.RunDeployment(ctx, r.crowd.Namespace, lab.Deployment(fmt.Sprint("service-", i), 1, padded(9000))))
			}
			pods, err := r.Client.CoreV1().Pods(r.crowd.Namespace).List(ctx, metav1.ListOptions{})
			r.check(err)
			for _, pod := range pods.Items {
				r.crowd.Copy(&pod)
			}
			// The replacements wait, so that the agent follows all Deployments at once.
			spare, err := r.AddNode(ctx, "spare", lab.BadImage(lab.AllApps, lab.Creating))
			r.check(err)
			agent := r.startAgent()

			// The notice is long, so that a slow stand-in cannot make the agent skip a surge.
			spotNotice(r.node, 10*time.Minute)
			r.check(lab.Wait(ctx, 5*time.Minute, "every Deployment to be read and to surge", func() error {
				listed, surged := r.crowd.Listed(), len(spare.Runs())
				return lab.Want(listed >= deployments && surged >= deployments, "%d were read, and %d have a replacement", listed, surged)
			}))
			spare.SetHealth(lab.AllApps, lab.Healthy)
			r.check(agent.WaitUntil(ctx, "the old pods to leave", func() error {
				return lab.Want(countRuns(r.node.Runs(), wasSignalled) == deployments, "not all have")
			}))
			for _, old := range r.node.Runs() {
				if !spare.Run(old.Pod.Labels[lab.AppLabel]).ReadyAt(old.Signalled) {
					b.Errorf("%s was signalled before its replacement was ready. The agent's log ends:\n%s", old.Pod.Name, lab.Tail(agent.Logs(), 30))
					break
				}
			}
			r.reportPeak(agent)
		})
	}
}

// BenchmarkMemoryOfAStart starts the agent on 110 pods of 400 KiB, and an API server that does not stream lists.
func BenchmarkMemoryOfAStart(b *testing.B) {
	r := newMemoryRig(b, 0)
	for i := range 110 {
		_, err := r.RunPod(b.Context(), r.crowd.Namespace, lab.Pod(fmt.Sprint("large-", i), lab.OnNode(r.node), func(pod *corev1.PodTemplateSpec) {
			pod.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "CONFIG", Value: strings.Repeat("x", 400<<10)}}
		}))
		r.check(err)
	}
	r.reportPeak(r.startAgent())
}

package throttling

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/cgroup"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/test/lab/hostfake"
)

const interval = 10 * time.Second

var (
	busy      = hostfake.Load{Active: 1, Throttled: 1, GC: 0.1}
	thrashing = hostfake.Load{Active: 1, Throttled: 0.7, GC: 0.8}
)

// scene is a monitor of a made-up host, on a fake clock.
type scene struct {
	*hostfake.Host
	t   testing.TB
	mux *http.ServeMux
	log strings.Builder

	// mu orders the test's and the monitor's use of the rest.
	mu     sync.Mutex
	pods   []*corev1.Pod
	apps   []*hostfake.Cgroup
	events []string
	check  error
	stall  chan struct{} // if set, the next Event blocks the sampling goroutine until it is closed
}

// newScene has pods shop/cart-N, each with a JVM and a sidecar.
func newScene(t testing.TB, pods int) (*scene, *Monitor) {
	s := &scene{Host: hostfake.New(t, hostfake.V2), t: t, mux: http.NewServeMux()}
	for i := range pods {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: fmt.Sprint("cart-", i)}}
		path := fmt.Sprintf("/kubepods/pod%032x", i)
		s.Cgroup(path, 2)
		for _, name := range []string{"app", "proxy"} {
			id := hostfake.ID(pod.Name + name)
			pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, running(name, id))
			if g := s.Cgroup(path+"/"+id, 0.5); name == "app" {
				g.MemoryLimit = 1 << 30
				g.Start(time.Unix(1, 0), hostfake.JVM(8)...)
				s.apps = append(s.apps, g)
			} else {
				g.Start(time.Unix(1, 0), "envoy")
			}
		}
		s.pods = append(s.pods, pod)
	}
	monitor := New(Config{
		Settings: Settings{s.CgroupRoot, s.ProcRoot, interval, cgroup.DefaultThresholds()},
		Pods:     func() ([]*corev1.Pod, bool) { defer s.lock()(); return s.pods, true },
		Warn: func(pod *corev1.Pod, reason, message string) {
			unlock := s.lock()
			s.events = append(s.events, pod.Name+" "+reason+": "+message)
			stall := s.stall
			if unlock(); stall != nil {
				<-stall
			}
		},
		Check: func(err error) { defer s.lock()(); s.check = err },
		Log:   slog.New(slog.NewTextHandler(&s.log, nil)),
	})
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(monitor.Collector())
	s.mux.Handle("/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	Routes(s.mux, monitor)
	return s, monitor
}

func play(t *testing.T, pods int, test func(*scene)) {
	synctest.Test(t, func(t *testing.T) {
		s, monitor := newScene(t, pods)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go monitor.Run(ctx)
		synctest.Wait()
		test(s)
	})
}

func running(name, id string) corev1.ContainerStatus {
	state := corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}
	return corev1.ContainerStatus{Name: name, ContainerID: "containerd://" + id, State: state}
}

func (s *scene) lock() (unlock func()) {
	s.mu.Lock()
	return s.mu.Unlock
}

func (s *scene) run(d time.Duration, load hostfake.Load) {
	for range d / interval {
		for _, app := range s.apps {
			app.Run(interval, load)
		}
		time.Sleep(interval)
		synctest.Wait()
	}
}

// expect fetches a route, which must have the status and hold each of the texts.
func (s *scene) expect(path string, code int, texts ...string) string {
	s.t.Helper()
	response := httptest.NewRecorder()
	s.mux.ServeHTTP(response, httptest.NewRequest(http.MethodGet, path, nil))
	body := response.Body.String()
	if response.Code != code || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(body, text) }) {
		s.t.Errorf("%s: want %d with %q, got %d:\n%s", path, code, texts, response.Code, body)
	}
	return body
}

func (s *scene) expectEvents(count int, last string) {
	s.t.Helper()
	defer s.lock()()
	if len(s.events) != count || (count > 0 && !strings.Contains(s.events[count-1], last)) {
		s.t.Errorf("want %d Events, the last with %q; got %q", count, last, s.events)
	}
}

func (s *scene) expectCheck(cause string) {
	s.t.Helper()
	defer s.lock()()
	if !strings.Contains(fmt.Sprint(s.check), cause) {
		s.t.Errorf("the check says %v, want %s", s.check, cause)
	}
}

func TestScrape(t *testing.T) {
	play(t, 1, func(s *scene) {
		unlock := s.lock()
		status := &s.pods[0].Status
		status.EphemeralContainerStatuses = []corev1.ContainerStatus{running("sandboxed", hostfake.ID("none")), status.ContainerStatuses[0]}
		status.InitContainerStatuses = []corev1.ContainerStatus{{Name: "done", ContainerID: "containerd://" + hostfake.ID("done")}}
		unlock()
		s.run(time.Minute, thrashing)
		body := s.expect("/metrics", http.StatusOK)
		if problems, err := promlint.New(strings.NewReader(body)).Lint(); err != nil || len(problems) > 0 {
			t.Errorf("promlint: %v, %v", problems, err)
		}
		const golden = "testdata/scrape.txt"
		if os.Getenv("UPDATE") != "" {
			s.Write(golden, body)
		}
		if want, err := os.ReadFile(golden); err != nil || body != string(want) {
			t.Errorf("the scrape differs from %s (%v); UPDATE=1 rewrites it. Got:\n%s", golden, err, body)
		}
	})
}

func TestOneEventForEachLastingVerdict(t *testing.T) {
	play(t, 1, func(s *scene) {
		s.run(4*time.Minute, busy)
		s.expectEvents(0, "")
		s.run(10*time.Minute, busy)
		s.expectEvents(1, "cart-0 CPUThrottled: Container app is throttled in 100% of periods")
		s.run(6*time.Minute, thrashing)
		s.expectEvents(2, "cart-0 GCDominated: Container app is throttled in 70% of periods at the CPU limit of 500m, "+
			"active 100% of the time; GC takes 80% of its CPU time. "+
			"Remedy: raise the heap with -Xmx160m (an estimate from the 100Mi that it holds); "+
			"cut the 8 GC workers with -XX:ParallelGCThreads=1 -XX:ConcGCThreads=1; raise the CPU limit of 500m to 1000m")
		s.expectEvents(2, "Another container")
		time.Sleep(10 * time.Minute)
		s.run(6*time.Minute, thrashing)
		s.expectEvents(2, "GCDominated")
		time.Sleep(repeatAfter + time.Minute)
		s.run(6*time.Minute, thrashing)
		s.expectEvents(3, "GCDominated")
	})
}

func TestLastingWaitGivesAnEventAboveTheRequest(t *testing.T) {
	play(t, 1, func(s *scene) {
		unlock := s.lock()
		s.pods[0].Spec.Containers = []corev1.Container{{Name: "app", Resources: corev1.ResourceRequirements{
			Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("300m")},
		}}}
		unlock()
		s.run(6*time.Minute, hostfake.Load{Active: 0.4, Waiting: 0.2})
		s.expectEvents(1, "CPUStarved: Container app is waiting for a CPU in 50% of the time that it could run, "+
			"and not because of a limit. Remedy: raise the CPU request to 450m")
	})
}

func TestOddNameDoesNotFailTheScrape(t *testing.T) {
	s, monitor := newScene(t, 1)
	s.pods[0].Name = "a\"b\\c\nd\xff"
	monitor.sample(s.pods)
	s.expect("/metrics", http.StatusOK, `nodesteward_pod_cpu_limit_cores{namespace="shop",pod="a\"b\\c\nd�"} 2`)
}

func TestEventsOfOneNodeAreSpreadOut(t *testing.T) {
	play(t, eventsPerMinute+1, func(s *scene) {
		s.run(5*time.Minute+interval, busy)
		s.expectEvents(eventsPerMinute, "")
		s.run(time.Minute, busy)
		s.expectEvents(eventsPerMinute+1, "")
	})
}

func TestStuckSamplerShedsNoTraffic(t *testing.T) {
	const route = "/v1/pressure/shop/cart-0"
	play(t, 1, func(s *scene) {
		s.expect(route, http.StatusOK, "ok")
		s.run(time.Minute, thrashing)
		s.expect(route, http.StatusServiceUnavailable, "gc-dominated")
		s.expect("/v1/pressure/other/cart-0", http.StatusOK, "no such pod")
		s.expectCheck("<nil>")

		unlock := s.lock()
		s.stall = make(chan struct{})
		defer close(s.stall)
		unlock()
		s.run(5*time.Minute, thrashing)
		s.expect(route, http.StatusOK, "no recent sample")
		s.expect("/v1/containers", http.StatusServiceUnavailable, "no sample has finished")
		s.expectCheck("no sample has finished")
		if body := s.expect("/metrics", http.StatusOK, "last_success"); strings.Contains(body, "nodesteward_container_") {
			t.Errorf("stale figures are served:\n%s", body)
		}
	})
}

func TestLostTreeIsNamedAndShedsNoTraffic(t *testing.T) {
	play(t, 1, func(s *scene) {
		s.run(time.Minute, thrashing)
		if err := os.RemoveAll(s.CgroupRoot + "/kubepods"); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Minute)
		s.expectCheck("--cgroup-root must be the host's tree")
		s.expect("/v1/pressure/shop/cart-0", http.StatusOK)
		if err := os.RemoveAll(s.CgroupRoot); err != nil {
			t.Fatal(err)
		}
		time.Sleep(2 * time.Minute)
		s.expectCheck("no such file")
	})
}

func TestOddFileIsCountedAndLoggedOnce(t *testing.T) {
	play(t, 1, func(s *scene) {
		s.Write(s.File(s.apps[0].Path, "memory.max"), "lots\n")
		time.Sleep(30 * time.Minute)
		synctest.Wait()
		s.expect("/metrics", http.StatusOK, "nodesteward_sampler_read_errors_total 180\n")
		if log := s.log.String(); strings.Count(log, "\n") != 1 || !strings.Contains(log, "memory.max") {
			t.Errorf("the log is:\n%s", log)
		}
	})
}

func TestRoutesWithSamplingOff(t *testing.T) {
	s := &scene{t: t, mux: http.NewServeMux()}
	Routes(s.mux, nil)
	s.expect("/v1/pressure/shop/cart", http.StatusOK, "unknown")
	s.expect("/v1/containers", http.StatusNotFound, "--cgroup-root")
}

func TestStaticPodIsKnownByItsHash(t *testing.T) {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: "mirror", Annotations: map[string]string{configHash: "hash"}}}
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "app", ContainerID: "old", LastTerminationState: corev1.ContainerState{
		Terminated: &corev1.ContainerStateTerminated{Reason: "OOMKilled", ContainerID: "old"},
	}}}
	got := describe([]*corev1.Pod{pod})[0]
	if got.UID != "hash" || got.Containers[0] != (cgroup.Container{Name: "app", OOMKilledID: "old"}) {
		t.Errorf("got %+v", got)
	}
}

func TestNodeInfo(t *testing.T) {
	s := &scene{Host: hostfake.New(t, hostfake.V2), t: t, mux: http.NewServeMux()}
	s.Write(s.ProcRoot+"/cpuinfo", "processor\t: 0\nmodel name\t: AMD EPYC 9R14\n")
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(NodeInfo(s.ProcRoot, func() (departure.Instance, *corev1.Node) {
		return departure.Instance{Type: "m7a.large\xff"}, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{
			corev1.LabelInstanceTypeStable: "other", corev1.LabelTopologyZone: "eu-west-1a", "eks.amazonaws.com/capacityType": "ON_DEMAND",
		}}}
	}))
	s.mux.Handle("/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	s.expect("/metrics", http.StatusOK, `nodesteward_node_info{architecture="`+runtime.GOARCH+
		`",cpu_model="AMD EPYC 9R14",instance_type="m7a.large�",purchase_option="on-demand",zone="eu-west-1a"} 1`)
}

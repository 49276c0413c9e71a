//go:build integration

package integration

import (
	"encoding/json"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/test/lab"
)

// requestStart runs `nodesteward drain` in the background, as the administrator.
func requestStart(s *scene, node *lab.Node, flags ...string) *lab.Process {
	s.t.Helper()
	home := s.t.TempDir()
	cmd, err := lab.Command(home, append([]string{"drain", node.Name, "--kubeconfig=" + s.Kubeconfig, "--answer-timeout=1m"}, flags...)...)
	must(s.t, err)
	process, err := lab.StartProcess(cmd, filepath.Join(home, "log"))
	must(s.t, err)
	s.t.Cleanup(process.Kill)
	return process
}

func requestWaitShown(s *scene, command *lab.Process, words ...string) {
	s.t.Helper()
	must(s.t, command.WaitUntil(s.ctx, "the command to show "+strings.Join(words, ", "), func() error {
		return lab.Want(containsAll(command.Logs(), words...), "it has not")
	}))
}

// requestWaitExit expects an exit status, and plain text with the words.
func requestWaitExit(s *scene, command *lab.Process, code int, words ...string) {
	s.t.Helper()
	s.eventually("the command to end", func() error { return lab.Want(!command.Running(), "it shows:\n%s", command.Logs()) })
	if text := command.Logs(); command.ExitCode() != code || !containsAll(text, words...) || strings.ContainsAny(text, "\x1b\r") {
		s.t.Fatalf("want exit %d and %q, got exit %d:\n%s", code, words, command.ExitCode(), text)
	}
}

func TestRequestDrainsAndIsCancelled(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.pod("web")
	s.pod("db", lab.Label(lab.AppLabel, "quorum"), lab.ExitAfter(2*time.Second))
	s.budget("quorum", 1)
	teardownAgent(s, node, teardownBus(s, node), "")

	command := requestStart(s, node)
	requestWaitShown(s, command, s.namespace+"/db", "quorum")
	s.waitExited(node, "web")
	asgLiftBudget(s, "quorum")
	requestWaitExit(s, command, 0, "evict", "2 evicted", node.Name+": drained")
	if node.Run("quorum").Exited.IsZero() || !spotMarked(s.getNode(node)) || !node.KubeletRunning() {
		t.Errorf("the command ended with db at %+v and the Node at %+v", node.Run("quorum").Exited, s.getNode(node).Spec)
	}
	requestWaitExit(s, requestStart(s, node), 0, "drained")

	requestWaitExit(s, requestStart(s, node, "--cancel"), 0, "back in service")
	if n := s.getNode(node); !asgInService(n) || len(fleetSlots(s)) > 0 {
		t.Errorf("the Node has %+v, and the slots are %v", n.Spec, fleetSlots(s))
	}
	requestWaitExit(s, requestStart(s, node, "--cancel"), 0, "no request")
}

// lockedWriter holds a response back while the lock is taken.
type lockedWriter struct {
	http.ResponseWriter
	lock *sync.Mutex
}

func (w lockedWriter) Write(data []byte) (int, error) {
	w.lock.Lock()
	defer w.lock.Unlock()
	return w.ResponseWriter.Write(data)
}

func (w lockedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func TestRequestRetiresWithinItsTimeAndIsUsedOnce(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	bus := teardownBus(s, node)
	s.pod("db")
	s.budget("db", 1)
	var nodeWatch sync.Mutex
	proxy, err := node.StartProxy(s.ctx, s.namespace, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.HasSuffix(r.URL.Path, "/nodes") {
			w = lockedWriter{w, &nodeWatch}
		}
		next.ServeHTTP(w, r)
	})
	must(t, err)
	t.Cleanup(proxy.Close)
	agent := teardownAgent(s, node, bus, "", "--kubeconfig="+proxy.Kubeconfig)

	result := s.exec("drain", node.Name, "--retire", "--within=45s", "--answer-timeout=1m", "-o", "json")
	var got struct {
		Outcome departure.Outcome
		Deleted bool
	}
	if err := json.Unmarshal([]byte(result.Stdout), &got); err != nil || result.Code != 0 || got.Outcome != departure.Drained || !got.Deleted {
		t.Fatal(result)
	}
	if node.KubeletRunning() || node.Run("db").Grace <= 0 {
		t.Errorf("the kubelet runs: %v; the pod's grace was %s", node.KubeletRunning(), node.Run("db").Grace)
	}

	// Nobody ends the machine, so the timer starts the kubelet, which registers again.
	// The agent's watch of the pods may show a pod on the new Node before its other watch shows that Node.
	func() {
		nodeWatch.Lock()
		defer nodeWatch.Unlock()
		must(t, bus.FireTimers())
		asgWaitInService(s, node)
		s.pod("later")
		s.consistently(2*time.Second, "the new pod to stay", func() error { return lab.Want(node.Run("later").Serving(), "it was stopped") })
	}()
	must(t, agent.Restart(s.ctx))
	must(t, agent.WaitReady(s.ctx))
	asgExpectUntouched(s, node, "later")
}

func TestRequestGivesUpAndNamesTheBlocker(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.pod("build", lab.Annotation(departure.DoNotDisruptAnnotation, "true"))
	agent := s.agent(node, "--drain-timeout=3s")

	requestWaitExit(s, requestStart(s, node), 1, "gave-up", s.namespace+"/build", departure.DoNotDisruptAnnotation)
	asgWaitInService(s, node)
	must(t, agent.Restart(s.ctx))
	s.consistently(3*time.Second, "the request to stay spent", func() error { return lab.Want(asgInService(s.getNode(node)), "it applies again") })
	asgExpectUntouched(s, node, "build")
}

func TestRequestOutlivesItsCommandAndItsAgent(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.pod("slow", lab.Grace(time.Hour), lab.ExitAfter(time.Hour))
	agent := s.agent(node)

	first := requestStart(s, node)
	requestWaitShown(s, first, "1 left")
	first.Signal(syscall.SIGINT)
	requestWaitExit(s, first, 1, "goes on", "--cancel")
	must(t, agent.Restart(s.ctx))

	second := requestStart(s, node)
	requestWaitShown(s, second, "1 left")
	requestWaitExit(s, requestStart(s, node, "--cancel"), 0)
	requestWaitExit(s, second, 1, "cancelled")
	asgWaitInService(s, node)
}

func TestRequestThatMissesItsDeadlineFails(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.pod("stuck")
	s.agent(node)
	node.StopKubelet()
	requestWaitExit(s, requestStart(s, node, "--within=5s"), 1, "incomplete", "stuck")
}

func TestRequestsThatChangeNothing(t *testing.T) {
	s := newScene(t)
	node := s.node("a", lab.NodeLabel("node-role.kubernetes.io/control-plane", ""))
	s.pod("web")

	requestWaitExit(s, requestStart(s, node, "--answer-timeout=1s"), 1, "no agent answered")
	version := s.getNode(node).ResourceVersion
	requestWaitExit(s, requestStart(s, node, "--dry-run", "--within=5m"), 0, "web")
	requestWaitExit(s, requestStart(s, node, "--retire"), 2, "--within")
	requestWaitExit(s, requestStart(s, &lab.Node{Name: "no-such-node"}), 1, "no-such-node")

	// An account with no rights: RBAC decides who may ask.
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	must(t, s.WriteKubeconfig(kubeconfig, requestPowerlessToken(s)))
	requestWaitExit(s, requestStart(s, node, "--kubeconfig="+kubeconfig), 1, "forbidden")
	if n := s.getNode(node); n.ResourceVersion != version || n.Annotations[departure.RequestAnnotation] != "" {
		t.Errorf("the Node was changed, or keeps a request: %v", n.Annotations)
	}

	s.agent(node)
	requestWaitExit(s, requestStart(s, node), 1, "refused", "--allow-control-plane")
	must(t, node.Update(s.ctx, func(n *corev1.Node) {
		metav1.SetMetaDataAnnotation(&n.ObjectMeta, departure.RequestAnnotation, `{"version": 1, "id": "x", "action": "retire"}`)
	}))
	s.waitEvent(node, "retire needs within")
	asgExpectUntouched(s, node, "web")
}

func requestPowerlessToken(s *scene) string {
	s.t.Helper()
	accounts := s.Client.CoreV1().ServiceAccounts(s.namespace)
	_, err := accounts.Create(s.ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "nobody"}}, metav1.CreateOptions{})
	must(s.t, err)
	token, err := accounts.CreateToken(s.ctx, "nobody", &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	must(s.t, err)
	return token.Status.Token
}

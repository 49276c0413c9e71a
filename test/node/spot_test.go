//go:build node

package node_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/imdsfake"
	"github.com/nodesteward/nodesteward/test/lab/vnode"
)

const (
	balancerAddress = "127.0.0.1:8080"
	nodePort        = 30080
	// httpd is the end of a pod's script that answers every request with "node".
	httpd = "printf node >/index.html; httpd -f -p 8080 -h / & wait"
)

func spotNoticeRetiresTheNode(t *testing.T, r *rig) {
	ctx := t.Context()
	r.runPod(t, "web", script("trap exit TERM; "+httpd))
	r.exposeWeb(t)
	load := startLoad(t)
	await(t, "the node to serve through the balancer", func() error {
		count, _ := servedBy(load, "node")
		return lab.Want(count >= 20, "it has served %d requests", count)
	})
	oldNode := r.node(t)

	noticed := time.Now()
	deadline := r.imds.SetSpot("terminate", noticed.Add(2*time.Minute))
	defer r.imds.Clear(imdsfake.SpotPath)
	await(t, "the pod to be signalled", func() error { return lab.Want(r.isSignalled(t, "web"), "it is untouched") })
	signalled := time.Now()
	await(t, "the pod to go", func() error { return r.podGone(ctx, "web") })
	gone := since(noticed)
	await(t, "the Node to be deleted", func() error { return r.nodeGone(ctx) })
	deleted := since(noticed)
	if time.Now().After(deadline) {
		t.Errorf("the Node was deleted %s after the notice", deleted)
	}
	if state, err := r.kubeletState(ctx); state != "inactive" {
		t.Errorf("the Node is deleted, but the kubelet is %q (%v)", state, err)
	}
	load.Stop()
	byNode, lastToNode := servedBy(load, "node")
	byPeer, _ := servedBy(load, "peer")
	_, failed := load.Replies()
	if len(failed) > 0 || lastToNode.After(signalled) {
		t.Errorf("the pod was signalled at %s, the node's last request was at %s, and these failed: %v", signalled, lastToNode, failed)
	}
	t.Logf("after the notice: last request to the node %s, pod signalled %s, gone %s, kubelet inactive and Node deleted %s",
		lastToNode.Sub(noticed).Round(time.Second), signalled.Sub(noticed).Round(time.Second), gone, deleted)
	t.Logf("%d requests served by the node, %d by its peer, %d failed", byNode, byPeer, len(failed))

	t.Run("reload", func(t *testing.T) {
		before := r.restartDue(t)
		r.sh(t, "systemctl daemon-reload")
		// systemd reads the timer again from a unit file, which has whole milliseconds.
		if moved := r.restartDue(t) - before; moved.Abs() > 10*time.Millisecond {
			t.Errorf("a daemon-reload moved the kubelet's restart by %s", moved)
		}
	})

	t.Run("survivor", func(t *testing.T) {
		// The agent is killed, so that only the timer on the host can bring the kubelet back.
		r.sh(t, "kill -9 $(busybox pidof nodesteward)")
		awaitFor(t, 5*time.Minute+patience, "the kubelet to register a new Node", func() error {
			node, err := r.getNode(ctx)
			if err != nil {
				return err
			}
			return lab.Want(node.UID != oldNode.UID, "it is the old one")
		})
		back := since(deadline)
		if back < 4*time.Minute {
			t.Errorf("the kubelet came back only %s after the deadline", back)
		}
		r.awaitAgent(t)
		r.awaitInService(t)
		r.runPod(t, "after-reprieve")
		t.Logf("with the agent killed, the kubelet came back %s after the deadline; a new pod runs", back)
	})
}

// restartDue returns when the timer will start the kubelet, counted from the node's boot.
func (r *rig) restartDue(t *testing.T) time.Duration {
	t.Helper()
	// systemctl prints it as "1h 2min 3.456789s".
	text := r.sh(t, "systemctl show --value -p NextElapseUSecMonotonic 'nodesteward-revive-*.timer'")
	due, err := time.ParseDuration(strings.NewReplacer("min", "m", " ", "").Replace(text))
	check(t, errors.Join(err, lab.Want(due > 0, "no timer is armed: %q", text)))
	return due
}

// exposeWeb puts the pod of the app "web" behind a NodePort that only it can answer, so that stopping it early fails requests.
func (r *rig) exposeWeb(t *testing.T) (url string) {
	url = fmt.Sprintf("http://%s:%d/", vnode.NodeIP, nodePort)
	services := r.client.CoreV1().Services("default")
	_, err := services.Create(t.Context(), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "web"},
		Spec: corev1.ServiceSpec{
			Type: corev1.ServiceTypeNodePort, ExternalTrafficPolicy: corev1.ServiceExternalTrafficPolicyLocal,
			Selector: map[string]string{lab.AppLabel: "web"}, Ports: []corev1.ServicePort{{Port: 8080, NodePort: nodePort}},
		},
	}, metav1.CreateOptions{})
	check(t, err)
	t.Cleanup(func() { check(t, services.Delete(context.Background(), "web", metav1.DeleteOptions{})) })
	await(t, "the NodePort", func() error {
		_, _, err := lab.Get(t.Context(), url)
		return err
	})
	return url
}

// servedBy counts the requests that a backend answered, and says when the last one was sent.
func servedBy(load *lab.Load, backend string) (count int, last time.Time) {
	served, _ := load.Replies()
	for _, reply := range served {
		if reply.Node == backend {
			count++
			if reply.At.After(last) {
				last = reply.At
			}
		}
	}
	return count, last
}

// startLoad sends requests through HAProxy to the node, and to a peer that stands for the rest of the fleet.
func startLoad(t *testing.T) *lab.Load {
	peer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "peer") }))
	t.Cleanup(peer.Close)
	// No retries, which would hide a failure.
	serve(t, "haproxy", fmt.Sprintf(`
listen web
  bind %s
  mode http
  retries 0
  timeout connect 10s
  timeout client 20s
  timeout server 20s
  timeout check 10s
  option httpchk GET /lb-health
  server node %s:%d check port 9873 inter 3s fall 2
  server peer %s
`, balancerAddress, vnode.NodeIP, nodePort, peer.Listener.Addr()), "-db", "-f", "config")
	await(t, "HAProxy", func() error {
		_, _, err := lab.Get(t.Context(), "http://"+balancerAddress)
		return err
	})

	return lab.StartLoad(t.Context(), "http://"+balancerAddress, 10)
}

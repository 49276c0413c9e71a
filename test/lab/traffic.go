package lab

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nodesteward/nodesteward/test/lab/parts"
)

// ServePort opens a port on the node that answers 200 while a pod of the app is serving on one of the
// given nodes, and 503 otherwise. With the node itself it is a host port; with all nodes, a NodePort.
func (n *Node) ServePort(app string, from ...*Node) (address string, err error) {
	listener, err := net.Listen("tcp", net.JoinHostPort(n.IP, "0"))
	if err != nil {
		return "", err
	}
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !slices.ContainsFunc(from, func(node *Node) bool { return slices.ContainsFunc(node.RunsOf(app), PodRun.Serving) }) {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		fmt.Fprint(w, n.Name)
	})}
	go func() { _ = server.Serve(listener) }()
	n.OnPowerOff(func() { _ = server.Close() })
	return listener.Addr().String(), nil
}

// Backend is one node behind a balancer.
type Backend struct {
	// Address takes the traffic.
	Address string
	// Health is an agent's address, whose /lb-health is checked. Without it, the check only connects to Address.
	Health string
}

// StartHAProxy balances over the backends and returns its URL. A backend is taken out after its check,
// once a second, has failed for as long as lag. HAProxy retries nothing, so every failure reaches the client.
func (c *Cluster) StartHAProxy(ctx context.Context, lag time.Duration, backends ...Backend) (url string, process *Process, err error) {
	path, err := parts.Find(ctx, "haproxy")
	if err != nil {
		return "", nil, err
	}
	address, err := FreeAddress(LoopbackIP())
	if err != nil {
		return "", nil, err
	}
	var config strings.Builder
	fmt.Fprintf(&config, `global
  nbthread 1
  maxconn 500
listen nodes
  bind %s
  mode http
  balance roundrobin
  retries 0
  timeout connect 20s
  timeout client 20s
  timeout server 20s
  timeout check 20s
  default-server check inter 1s fall %d rise 2
`, address, max(1, int(lag.Seconds())))
	if backends[0].Health != "" {
		config.WriteString("  option httpchk GET /lb-health\n")
	}
	for i, backend := range backends {
		fmt.Fprintf(&config, "  server node%d %s", i, backend.Address)
		if host, port, err := net.SplitHostPort(backend.Health); err == nil {
			fmt.Fprintf(&config, " addr %s port %s", host, port)
		}
		config.WriteString("\n")
	}
	file := filepath.Join(c.Dir, "haproxy-"+RandomSuffix())
	if err := os.WriteFile(file+".cfg", []byte(config.String()), 0o600); err != nil {
		return "", nil, err
	}
	if process, err = c.StartProcess(exec.Command(path, "-db", "-f", file+".cfg"), file+".log"); err != nil {
		return "", nil, err
	}
	url = "http://" + address
	// HAProxy starts a backend one failed check from out. Only passed checks give it the whole lag.
	settled := time.Now().Add(lag + time.Second)
	return url, process, process.WaitUntil(ctx, "HAProxy", func() error {
		if time.Now().Before(settled) {
			return fmt.Errorf("its checks settle at %s", settled)
		}
		code, _, err := Get(ctx, url)
		return Want(code == http.StatusOK, "status %d, error %v", code, err)
	})
}

// Reply is how one request of a Load ended.
type Reply struct {
	At time.Time
	// Node is the one that served it, and is empty if it failed.
	Node    string
	Failure string
}

// Load is a steady stream of requests.
type Load struct {
	stop    context.CancelFunc
	calls   sync.WaitGroup
	mu      sync.Mutex
	replies []Reply
}

// StartLoad sends requests at the rate, each on a new connection, whether or not earlier ones are answered.
func StartLoad(ctx context.Context, url string, perSecond int) *Load {
	l := &Load{}
	sending, stop := context.WithCancel(ctx)
	l.stop = stop
	l.calls.Go(func() {
		for sleep(sending, time.Second/time.Duration(perSecond)) {
			l.calls.Go(func() { l.send(ctx, url) })
		}
	})
	return l
}

func (l *Load) send(ctx context.Context, url string) {
	reply := Reply{At: time.Now()}
	if code, body, err := Get(ctx, url); code == http.StatusOK && err == nil {
		reply.Node = body
	} else {
		reply.Failure = fmt.Sprintf("status %d, error %v", code, err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.replies = append(l.replies, reply)
}

// Replies returns the requests that have ended, apart by result.
func (l *Load) Replies() (served, failed []Reply) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, reply := range l.replies {
		if reply.Failure == "" {
			served = append(served, reply)
		} else {
			failed = append(failed, reply)
		}
	}
	return served, failed
}

// Stop waits for the requests under way.
func (l *Load) Stop() {
	l.stop()
	l.calls.Wait()
}

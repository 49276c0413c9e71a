package lab

import (
	"context"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"sync/atomic"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Proxy stands between one client and the API server, where it can play a slow or broken network.
type Proxy struct {
	// Kubeconfig is the path of a file that leads the client through the proxy.
	Kubeconfig string

	server *httptest.Server
	// opened counts the connections, and those up to muted no longer get any answer.
	opened, muted atomic.Int64
}

// Intercept gets each request, and may pass it on.
type Intercept func(w http.ResponseWriter, r *http.Request, next http.Handler)

// StartProxy starts one for the node's agent.
func (n *Node) StartProxy(ctx context.Context, namespace string, intercept Intercept) (*Proxy, error) {
	token, err := n.AgentToken(ctx, namespace)
	if err != nil {
		return nil, err
	}
	return n.cluster.startProxy(token, intercept)
}

// StartControllerBehindProxy runs a controller that Options.Controllers has left out, in a process of its own.
func (c *Cluster) StartControllerBehindProxy(ctx context.Context, controller string, intercept Intercept) (*Proxy, error) {
	p, err := c.startProxy(c.Config.BearerToken, intercept)
	if err == nil {
		_, err = c.run(ctx, "kube-controller-manager",
			"--kubeconfig="+p.Kubeconfig, "--leader-elect=false", "--secure-port=0", "--controllers="+controller)
	}
	return p, err
}

// startProxy serves HTTP/2 over TLS, as the API server does.
func (c *Cluster) startProxy(token string, intercept Intercept) (*Proxy, error) {
	target, err := url.Parse(c.Config.Host)
	if err != nil {
		return nil, err
	}
	next := httputil.NewSingleHostReverseProxy(target)
	next.FlushInterval, next.ErrorLog = -1, log.New(io.Discard, "", 0)
	if next.Transport, err = rest.TransportFor(rest.AnonymousClientConfig(c.Config)); err != nil {
		return nil, err
	}

	p := &Proxy{Kubeconfig: filepath.Join(c.Dir, "proxy-"+RandomSuffix())}
	p.server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { intercept(w, r, next) }))
	p.server.EnableHTTP2, p.server.Config.ErrorLog = true, next.ErrorLog
	p.server.Listener = mutingListener{p.server.Listener, p}
	p.server.StartTLS()
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.server.Certificate().Raw})
	return p, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"lab": {Server: p.server.URL, CertificateAuthorityData: authority}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"lab": {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{"lab": {Cluster: "lab", AuthInfo: "lab"}},
		CurrentContext: "lab",
	}, p.Kubeconfig)
}

// Mute makes the open connections lose every byte, in both directions. New ones work.
func (p *Proxy) Mute() { p.muted.Store(p.opened.Load()) }

// Close ends the proxy and its connections.
func (p *Proxy) Close() {
	p.server.CloseClientConnections()
	p.server.Close()
}

type mutingListener struct {
	net.Listener
	proxy *Proxy
}

func (l mutingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	number := l.proxy.opened.Add(1)
	return mutingConn{conn, func() bool { return number <= l.proxy.muted.Load() }}, nil
}

type mutingConn struct {
	net.Conn
	muted func() bool
}

func (c mutingConn) Read(data []byte) (int, error) {
	for {
		if n, err := c.Conn.Read(data); err != nil || !c.muted() {
			return n, err
		}
	}
}

func (c mutingConn) Write(data []byte) (int, error) {
	if c.muted() {
		return len(data), nil
	}
	return c.Conn.Write(data)
}

package agent

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/exporter-toolkit/web"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/retry"
	"github.com/nodesteward/nodesteward/internal/wake"
)

// The limits of the node's port.
const (
	maxConnections = 256
	maxHeaderBytes = 16 << 10
	readTimeout    = 5 * time.Second
	writeTimeout   = 15 * time.Second
	idleTimeout    = 90 * time.Second
)

const loadTimeout = time.Second

// serve keeps trying, because a port that is taken is no reason to miss a notice.
func (a *agent) serve(ctx context.Context) {
	// An agent that restarts in mid-drain must not pass a balancer's check before it has read its record.
	loading, loaded := context.WithTimeout(ctx, loadTimeout)
	wake.OnChange(loading, a.drain.Changed, func() {
		if a.drain.Status().Loaded {
			loaded()
		}
	})
	loaded()
	_ = retry.Every(time.Second).Do(ctx, func(ctx context.Context) error {
		err := a.listenAndServe(ctx)
		if ctx.Err() == nil {
			a.checks.set(departure.CheckListen, err)
		}
		return err
	})
}

func (a *agent) listenAndServe(ctx context.Context) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", a.Listen)
	if err != nil {
		return err
	}
	defer listener.Close()
	server := &http.Server{
		Handler:        a.mux,
		ConnState:      new(connections).track,
		ErrorLog:       slog.NewLogLogger(a.Log.Handler(), slog.LevelDebug),
		MaxHeaderBytes: maxHeaderBytes,
		ReadTimeout:    readTimeout,
		WriteTimeout:   writeTimeout,
		IdleTimeout:    idleTimeout,
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	a.checks.set(departure.CheckListen, nil)
	return web.Serve(listener, server, &web.FlagConfig{WebConfigFile: &a.WebConfigFile}, a.Log)
}

// connections makes room for a new client by closing the one that has been quiet longest.
// Refusing the new one would let slow clients lock out the balancer's health check.
type connections struct {
	mu   sync.Mutex
	open []net.Conn
}

func (c *connections) track(conn net.Conn, state http.ConnState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.open = slices.DeleteFunc(c.open, func(other net.Conn) bool { return other == conn })
	if state == http.StateClosed || state == http.StateHijacked {
		return
	}
	c.open = append(c.open, conn)
	if len(c.open) > maxConnections {
		go c.open[0].Close() // closing TLS writes, and may wait for the client
		c.open = slices.Delete(c.open, 0, 1)
	}
}

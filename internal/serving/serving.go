// Package serving runs the two ports that the webhook and the expander each have: one for their caller, over TLS,
// and one for metrics and probes.
package serving

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/errgroup"
)

var errNoCertificate = errors.New("no certificate yet")

// Certificates supplies the serving certificate.
type Certificates interface {
	// Sync reloads or renews it.
	Sync(context.Context) error
	// Current is nil until there is one.
	Current() *tls.Certificate
}

// Listen opens the addresses of --listen and --metrics-listen. Server.Run closes them.
func Listen(ctx context.Context, address, metricsAddress string) (calls, probes net.Listener, err error) {
	var sockets net.ListenConfig
	calls, err = sockets.Listen(ctx, "tcp", address)
	if err != nil {
		return nil, nil, fmt.Errorf("--listen: %w", err)
	}
	probes, err = sockets.Listen(ctx, "tcp", metricsAddress)
	if err != nil {
		calls.Close()
		return nil, nil, fmt.Errorf("--metrics-listen: %w", err)
	}
	return calls, probes, nil
}

// Server is what the two ports serve.
type Server struct {
	Routes       http.Handler
	Certificates Certificates
	// Protocols are offered in the handshake. With none, callers use HTTP/1.1.
	Protocols []string
	Metrics   prometheus.Gatherer
	// Ready, if set, returns why /readyz should fail. It also fails until there is a certificate.
	Ready func() error

	RequestTimeout, IdleTimeout time.Duration
	// ShutdownDelay lets the Service drop the pod before it stops answering.
	ShutdownDelay time.Duration
	Log           *slog.Logger
}

// Run serves until ctx ends, or either listener fails.
func (s Server) Run(ctx context.Context, calls, probes net.Listener) error {
	secured := tls.NewListener(calls, &tls.Config{
		MinVersion:     tls.VersionTLS12,
		NextProtos:     s.Protocols,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return s.certificate() },
	})
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.serve(ctx, secured, s.Routes) })
	group.Go(func() error { return s.serve(ctx, probes, s.probeRoutes()) })
	return group.Wait()
}

func (s Server) certificate() (*tls.Certificate, error) {
	if current := s.Certificates.Current(); current != nil {
		return current, nil
	}
	return nil, errNoCertificate
}

func (s Server) probeRoutes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(s.Metrics, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /readyz", func(out http.ResponseWriter, _ *http.Request) {
		_, err := s.certificate()
		if err == nil && s.Ready != nil {
			err = s.Ready()
		}
		if err != nil {
			http.Error(out, err.Error(), http.StatusServiceUnavailable)
		}
	})
	return mux
}

func (s Server) serve(ctx context.Context, listener net.Listener, routes http.Handler) error {
	server := &http.Server{
		Handler:           routes,
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       s.RequestTimeout,
		WriteTimeout:      s.RequestTimeout,
		IdleTimeout:       s.IdleTimeout,
		MaxHeaderBytes:    64 << 10,
		// A failed handshake is the only sign here that the caller does not trust the certificate.
		ErrorLog: slog.NewLogLogger(s.Log.Handler(), slog.LevelWarn),
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return fmt.Errorf("serve on %s: %w", listener.Addr(), err)
	case <-ctx.Done():
	}
	time.Sleep(s.ShutdownDelay)
	finishing, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.RequestTimeout)
	defer cancel()
	return server.Shutdown(finishing)
}

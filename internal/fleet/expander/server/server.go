// Package server serves the expander to cluster-autoscaler over gRPC. Only nodesteward-expander may link it.
package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodesteward/nodesteward/internal/fleet/expander"
	"github.com/nodesteward/nodesteward/internal/kube"
)

// requestTimeout is twice as long as the autoscaler waits.
const requestTimeout = 10 * time.Second

var errNoCertificate = errors.New("no certificate yet")

// Certificates is a source of the certificate to serve.
type Certificates interface {
	Sync(context.Context) error
	// Current is nil until there is one.
	Current() *tls.Certificate
}

// Config holds the server's flags.
type Config struct {
	expander.Config
	// SyncInterval is the time between checks of the certificate and of the shares.
	SyncInterval time.Duration
	// ShutdownDelay lets the Service drop the pod before it stops answering.
	ShutdownDelay time.Duration
}

// Server is the expander's process.
type Server struct {
	config       Config
	expander     *expander.Expander
	certificates Certificates
	log          *slog.Logger
	metrics      metrics
}

// New returns a Server that reads the history from leases.
func New(config Config, leases kube.Leases, nodes kube.Nodes, certificates Certificates, log *slog.Logger) *Server {
	s := &Server{config: config, expander: expander.New(config.Config, leases, nodes, log), certificates: certificates, log: log}
	s.metrics = s.newMetrics()
	return s
}

// Run answers calls over TLS on one listener, and serves metrics and probes on the other, until ctx ends.
func (s *Server) Run(ctx context.Context, calls, probes net.Listener) error {
	secured := tls.NewListener(calls, &tls.Config{
		MinVersion: tls.VersionTLS12,
		NextProtos: []string{"h2"},
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			if current := s.certificates.Current(); current != nil {
				return current, nil
			}
			return nil, errNoCertificate
		},
	})
	// The watches outlast ctx, so that the answers during the shutdown delay are as good as any.
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	go s.expander.Run(background)
	go s.check(background, "certificate", s.certificates.Sync)
	go s.check(background, "history", func(context.Context) error {
		_, err := s.expander.AvoidedPools()
		return err
	})
	if s.config.SharesFile != "" {
		go s.check(background, "shares", func(context.Context) error { return s.expander.ReloadShares() })
		go s.check(background, "nodes", func(context.Context) error { return s.expander.CheckNodes() })
	}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.serve(ctx, secured, s.grpcRoutes()) })
	group.Go(func() error { return s.serve(ctx, probes, s.probeRoutes()) })
	s.log.Info("serving", "grpc", calls.Addr().String(), "metrics", probes.Addr().String())
	return group.Wait()
}

func (s *Server) probeRoutes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(s.metrics.registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /readyz", func(out http.ResponseWriter, _ *http.Request) {
		// A history that cannot be read leaves the pod ready, because all its replicas would fail alike.
		if _, err := s.expander.AvoidedPools(); errors.Is(err, expander.ErrNotRead) {
			http.Error(out, "the history is "+err.Error(), http.StatusServiceUnavailable)
		} else if s.certificates.Current() == nil {
			http.Error(out, errNoCertificate.Error(), http.StatusServiceUnavailable)
		}
	})
	return mux
}

func (s *Server) serve(ctx context.Context, listener net.Listener, routes http.Handler) error {
	server := &http.Server{
		Handler:        routes,
		ReadTimeout:    requestTimeout,
		WriteTimeout:   requestTimeout,
		IdleTimeout:    time.Hour,
		MaxHeaderBytes: 64 << 10,
		// A failed handshake is the only sign here that the autoscaler does not trust the certificate.
		ErrorLog: slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return fmt.Errorf("serve on %s: %w", listener.Addr(), err)
	case <-ctx.Done():
	}
	time.Sleep(s.config.ShutdownDelay)
	finishing, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
	defer cancel()
	return server.Shutdown(finishing)
}

// check runs try every SyncInterval until ctx ends, and logs a result that differs from the last.
func (s *Server) check(ctx context.Context, name string, try func(context.Context) error) {
	ok := s.metrics.checks.WithLabelValues(name)
	var logged string
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		limited, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		err := try(limited)
		if err == nil {
			ok.Set(1)
		} else {
			ok.Set(0)
		}
		switch {
		case ctx.Err() != nil || errors.Is(err, expander.ErrNotRead):
		case err != nil && err.Error() != logged:
			logged = err.Error()
			s.log.Error("a part of the expander does not work", "check", name, "error", err)
		case err == nil && logged != "":
			logged = ""
			s.log.Info("a part of the expander works again", "check", name)
		}
	}, s.config.SyncInterval)
}

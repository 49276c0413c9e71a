// Package server serves the expander to cluster-autoscaler over gRPC. Only nodesteward-expander may link it.
package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodesteward/nodesteward/internal/expander"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/serving"
)

// requestTimeout is twice as long as the autoscaler waits.
const requestTimeout = 10 * time.Second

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
	certificates serving.Certificates
	log          *slog.Logger
	metrics      metrics
}

// New returns a Server that reads the history from leases.
func New(config Config, leases kube.Leases, nodes kube.Nodes, certificates serving.Certificates, log *slog.Logger) *Server {
	s := &Server{config: config, expander: expander.New(config.Config, leases, nodes, log), certificates: certificates, log: log}
	s.metrics = s.newMetrics()
	return s
}

// Run answers calls over TLS on one listener, and serves metrics and probes on the other, until ctx ends.
func (s *Server) Run(ctx context.Context, calls, probes net.Listener) error {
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

	s.log.Info("serving", "grpc", calls.Addr().String(), "metrics", probes.Addr().String())
	return serving.Server{
		Routes: s.grpcRoutes(), Certificates: s.certificates, Protocols: []string{"h2"}, Metrics: s.metrics.registry, Ready: s.ready,
		RequestTimeout: requestTimeout, IdleTimeout: time.Hour, ShutdownDelay: s.config.ShutdownDelay, Log: s.log,
	}.Run(ctx, calls, probes)
}

// ready passes if the history cannot be read, because all replicas would fail alike.
func (s *Server) ready() error {
	if _, err := s.expander.AvoidedPools(); errors.Is(err, expander.ErrNotRead) {
		return fmt.Errorf("the history is %w", err)
	}
	return nil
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

package admission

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

	"github.com/nodesteward/nodesteward/internal/lifespan"
)

const (
	// requestTimeout is the longest that an API server can be told to wait for a webhook.
	requestTimeout = 30 * time.Second
	// idleTimeout is longer than the 90 s after which the API server closes an idle connection itself.
	idleTimeout  = 2 * time.Minute
	roundTimeout = time.Minute
)

var errNoCertificate = errors.New("no certificate yet")

// Run answers reviews over TLS on one listener, and serves metrics and probes on the other, until ctx ends.
func (w *Webhook) Run(ctx context.Context, reviews, probes net.Listener) error {
	secured := tls.NewListener(reviews, &tls.Config{
		MinVersion: tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			if current := w.certificates.Current(); current != nil {
				return current, nil
			}
			return nil, errNoCertificate
		},
	})
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return w.serve(ctx, secured, w.reviewRoutes()) })
	group.Go(func() error { return w.serve(ctx, probes, w.probeRoutes()) })
	group.Go(func() error { return w.repeat(ctx, "certificate", w.certificates.Sync) })
	if w.config.Mode.Effect() != "" {
		group.Go(func() error { return w.repeat(ctx, "pods", w.backfillPods) })
	}
	if w.config.Mode == lifespan.Enforce {
		group.Go(func() error { return w.repeat(ctx, "workloads", w.backfillWorkloads) })
	}
	w.log.Info("serving", "reviews", reviews.Addr().String(), "metrics", probes.Addr().String(), "lifespan", w.config.Mode)
	return group.Wait()
}

func (w *Webhook) probeRoutes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(w.metrics.registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /readyz", func(out http.ResponseWriter, _ *http.Request) {
		if w.certificates.Current() == nil {
			http.Error(out, errNoCertificate.Error(), http.StatusServiceUnavailable)
		}
	})
	return mux
}

func (w *Webhook) serve(ctx context.Context, listener net.Listener, routes http.Handler) error {
	server := &http.Server{
		Handler:           routes,
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       requestTimeout,
		WriteTimeout:      requestTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    64 << 10,
		// A failed handshake is the only sign here that the API server does not trust the certificate.
		ErrorLog: slog.NewLogLogger(w.log.Handler(), slog.LevelWarn),
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return fmt.Errorf("serve on %s: %w", listener.Addr(), err)
	case <-ctx.Done():
	}
	time.Sleep(w.config.ShutdownDelay)
	finishing, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
	defer cancel()
	return server.Shutdown(finishing)
}

// repeat runs a task every SyncInterval until ctx ends. It counts every failure, and logs one that differs from the last.
func (w *Webhook) repeat(ctx context.Context, task string, round func(context.Context) error) error {
	failures := w.metrics.syncErrors.WithLabelValues(task)
	var logged string
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		limited, cancel := context.WithTimeout(ctx, roundTimeout)
		defer cancel()
		if err := round(limited); err != nil && ctx.Err() == nil {
			failures.Inc()
			if err.Error() != logged {
				logged = err.Error()
				w.log.Error("task failed, and will be tried again", "task", task, "error", err)
			}
		} else if err == nil && logged != "" {
			logged = ""
			w.log.Info("task works again", "task", task)
		}
	}, w.config.SyncInterval)
	return nil
}

package webhook

import (
	"context"
	"net"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodesteward/nodesteward/internal/lifespan"
	"github.com/nodesteward/nodesteward/internal/serving"
)

const (
	// requestTimeout is the longest that an API server can be told to wait for a webhook.
	requestTimeout = 30 * time.Second
	// idleTimeout is longer than the 90 s after which the API server closes an idle connection itself.
	idleTimeout  = 2 * time.Minute
	roundTimeout = time.Minute
)

// Run answers reviews over TLS on one listener, and serves metrics and probes on the other, until ctx ends.
func (w *Webhook) Run(ctx context.Context, reviews, probes net.Listener) error {
	server := serving.Server{
		Routes: w.reviewRoutes(), Certificates: w.certificates, Metrics: w.metrics.registry,
		RequestTimeout: requestTimeout, IdleTimeout: idleTimeout, ShutdownDelay: w.config.ShutdownDelay, Log: w.log,
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return server.Run(ctx, reviews, probes) })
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

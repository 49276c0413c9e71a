package webhook

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/nodesteward/nodesteward/internal/serving"
)

// The values of the metrics' labels.
const (
	hookPods      = "pods"
	hookWorkloads = "workloads"
	hookEvictions = "evictions"
	// Under hookOtherDrains, a denial is an eviction that has been put off.
	hookOtherDrains = "other-drains"

	resultPatched = "patched"
	resultAllowed = "allowed"
	resultDenied  = "denied"
	resultError   = "error"
)

type metrics struct {
	registry   *prometheus.Registry
	requests   *prometheus.CounterVec
	latency    *prometheus.HistogramVec
	backfilled *prometheus.CounterVec
	syncErrors *prometheus.CounterVec
}

func newMetrics(certificates serving.Certificates, linesLost func() uint64) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), expiryCollector(certificates))
	factory := promauto.With(registry)
	m := &metrics{
		registry: registry,
		requests: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "nodesteward_webhook_requests_total",
			Help: "Reviews, by result. An error denies nothing.",
		}, []string{"hook", "result"}),
		latency: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "nodesteward_webhook_request_duration_seconds",
			Help:    "Time taken to answer a review.",
			Buckets: []float64{.001, .005, .025, .1, .25, 1, 2.5},
		}, []string{"hook"}),
		backfilled: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "nodesteward_webhook_mended_total",
			Help: "Objects that were given their tolerations after they were created.",
		}, []string{"kind"}),
		syncErrors: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "nodesteward_webhook_sync_errors_total",
			Help: "Failed rounds of a background task.",
		}, []string{"task"}),
	}
	if linesLost != nil {
		factory.NewCounterFunc(prometheus.CounterOpts{
			Name: "nodesteward_log_lines_lost_total",
			Help: "Lines of the log that were dropped, because the output was full or closed.",
		}, func() float64 { return float64(linesLost()) })
	}
	for _, hook := range []string{hookPods, hookWorkloads, hookEvictions, hookOtherDrains} {
		m.latency.WithLabelValues(hook)
		for _, result := range []string{resultPatched, resultAllowed, resultDenied, resultError} {
			m.requests.WithLabelValues(hook, result)
		}
	}
	for _, kind := range []string{kindPod, kindDaemonSet, kindDeployment} {
		m.backfilled.WithLabelValues(kind)
	}
	return m
}

// expiryCollector exports nothing, rather than zero, while there is no certificate.
func expiryCollector(certificates serving.Certificates) prometheus.CollectorFunc {
	desc := prometheus.NewDesc("nodesteward_webhook_certificate_expiry_timestamp_seconds",
		"When the certificate being served expires.", nil, nil)
	return func(samples chan<- prometheus.Metric) {
		if current := certificates.Current(); current != nil {
			samples <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(current.Leaf.NotAfter.Unix()))
		}
	}
}

package server

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/nodesteward/nodesteward/internal/expander"
)

type metrics struct {
	registry *prometheus.Registry
	choices  *prometheus.CounterVec
	refused  prometheus.Counter
	duration prometheus.Histogram
	checks   *prometheus.GaugeVec
}

func (s *Server) newMetrics() metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), s.stateCollector())
	factory := promauto.With(registry)
	m := metrics{
		registry: registry,
		choices: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "nodesteward_expander_choices_total", Help: "Answers, by what decided them.",
		}, []string{"reason"}),
		refused: factory.NewCounter(prometheus.CounterOpts{
			Name: "nodesteward_expander_refused_total", Help: "Requests that were unreadable or over a limit.",
		}),
		duration: factory.NewHistogram(prometheus.HistogramOpts{
			Name: "nodesteward_expander_request_duration_seconds", Help: "Time taken to receive and answer a request.",
			Buckets: []float64{.005, .025, .1, .25, 1, 2.5, 5},
		}),
		checks: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "nodesteward_expander_check_ok", Help: "Whether a part of the expander works. The log names the cause.",
		}, []string{"check"}),
	}
	for _, reason := range expander.Reasons() {
		m.choices.WithLabelValues(string(reason))
	}
	return m
}

// stateCollector exports nothing, rather than zero, for what is unknown.
func (s *Server) stateCollector() prometheus.CollectorFunc {
	avoided := prometheus.NewDesc("nodesteward_expander_avoided_pools",
		"Pairs of instance type and zone that had a notice within --avoid-for.", nil, nil)
	expiry := prometheus.NewDesc("nodesteward_expander_certificate_expiry_timestamp_seconds",
		"When the certificate being served expires.", nil, nil)
	return func(samples chan<- prometheus.Metric) {
		if pools, err := s.expander.AvoidedPools(); err == nil {
			samples <- prometheus.MustNewConstMetric(avoided, prometheus.GaugeValue, float64(pools))
		}
		if current := s.certificates.Current(); current != nil {
			samples <- prometheus.MustNewConstMetric(expiry, prometheus.GaugeValue, float64(current.Leaf.NotAfter.Unix()))
		}
	}
}

package startup

import "github.com/prometheus/client_golang/prometheus"

var (
	waitingDesc = prometheus.NewDesc("nodesteward_startup_waiting",
		"Present for each thing that keeps the start-up taint on the node.", []string{"missing"}, nil)
	durationDesc = prometheus.NewDesc("nodesteward_startup_duration_seconds",
		"The Node's age when its start-up taint was lifted. Absent if it never had one.", nil, nil)
)

// Describe implements prometheus.Collector.
func (g *Gate) Describe(descs chan<- *prometheus.Desc) {
	descs <- waitingDesc
	descs <- durationDesc
}

// Collect implements prometheus.Collector.
func (g *Gate) Collect(samples chan<- prometheus.Metric) {
	if status := g.Status(); status != nil {
		for _, missing := range status.Missing {
			samples <- prometheus.MustNewConstMetric(waitingDesc, prometheus.GaugeValue, 1, missing.What)
		}
	}
	if n := g.host.Node.Node(); n != nil && !LiftedAt(n).IsZero() {
		age := max(LiftedAt(n).Sub(n.CreationTimestamp.Time), 0)
		samples <- prometheus.MustNewConstMetric(durationDesc, prometheus.GaugeValue, age.Seconds())
	}
}

package webhook

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/nodesteward/nodesteward/internal/fleet"
	"github.com/nodesteward/nodesteward/internal/kube"
)

// fleetCollector reads the slots at each scrape. After the last node of a roll has gone, no agent is left that waits for them.
type fleetCollector struct{ leases kube.Leases }

var replacementWait = prometheus.NewDesc("nodesteward_fleet_replacement_wait_seconds",
	"The longest that a slot has waited for a new or rebooted node.", nil, nil)

func (fleetCollector) Describe(out chan<- *prometheus.Desc) { out <- replacementWait }

// Collect leaves the metric out if the slots cannot be read.
func (c fleetCollector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	awaited, err := fleet.ListAwaited(ctx, c.leases)
	if err != nil {
		return
	}
	var longest time.Duration
	if len(awaited) > 0 {
		longest = max(time.Since(awaited[0].Since), 0)
	}
	out <- prometheus.MustNewConstMetric(replacementWait, prometheus.GaugeValue, longest.Seconds())
}

// ReportSlots adds the fleet's slots, which are Leases in the agents' namespace, to the metrics.
func (w *Webhook) ReportSlots(leases kube.Leases) {
	w.metrics.registry.MustRegister(fleetCollector{leases})
}

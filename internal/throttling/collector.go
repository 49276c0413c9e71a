package throttling

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/nodesteward/nodesteward/cgroup"
)

// family is one metric.
type family struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
	// series gives its series to a sink.
	series func(*sink)
}

func newFamily(name, help string, series func(*sink), labels ...string) family {
	kind := prometheus.GaugeValue
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	return family{prometheus.NewDesc(name, help, labels, nil), kind, series}
}

// sink holds what one scrape shows, and takes the series of one family after another.
type sink struct {
	latest *sampleResult
	// current and pods are nil while there is no recent sample.
	current   *cgroup.Report
	pods      []pod
	samplesGC bool

	metrics chan<- prometheus.Metric
	family  family
	// labels holds the values that the next series start with.
	labels []string
}

func (s *sink) value(value float64, labels ...string) {
	s.metrics <- constMetric(s.family.desc, s.family.kind, value, append(s.labels, labels...)...)
}

func (s *sink) known(value *float64) {
	if value != nil {
		s.value(*value)
	}
}

func (s *sink) flag(set bool, labels ...string) {
	if set {
		s.value(1, labels...)
	} else {
		s.value(0, labels...)
	}
}

type collector struct {
	monitor  *Monitor
	families []family
}

// Collector returns the monitor's metrics. Those of containers are absent while there is no recent sample.
func (m *Monitor) Collector() prometheus.Collector { return collector{m, families()} }

func (c collector) Describe(descs chan<- *prometheus.Desc) {
	for _, f := range c.families {
		descs <- f.desc
	}
}

func (c collector) Collect(metrics chan<- prometheus.Metric) {
	m := c.monitor
	out := &sink{latest: m.latest.Load(), current: m.current(), samplesGC: m.config.ProcRoot != "", metrics: metrics}
	if out.current != nil {
		out.pods = out.current.Pods
	}
	for _, f := range c.families {
		out.family, out.labels = f, out.labels[:0]
		f.series(out)
	}
}

// constMetric mends labels that are not UTF-8, on which the library would panic.
func constMetric(desc *prometheus.Desc, kind prometheus.ValueType, value float64, labels ...string) prometheus.Metric {
	for i, label := range labels {
		labels[i] = strings.ToValidUTF8(label, "\uFFFD")
	}
	return prometheus.MustNewConstMetric(desc, kind, value, labels...)
}

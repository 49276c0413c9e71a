package throttling

import (
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	"github.com/nodesteward/nodesteward/cgroup"
)

type collector struct {
	*families
	monitor *Monitor
}

// Collector returns the monitor's metrics. Those of containers are absent while there is no recent sample.
func (m *Monitor) Collector() prometheus.Collector { return collector{newFamilies(), m} }

func (c collector) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range c.all {
		descs <- desc
	}
}

func (c collector) Collect(metrics chan<- prometheus.Metric) {
	node, latest := emitter{metrics: metrics}, c.monitor.latest.Load()
	node.value(c.readErrors, float64(latest.readErrors))
	if latest.report != nil {
		node.value(c.lastSuccess, float64(latest.report.Time.UnixMilli())/1000)
		node.value(c.duration, latest.took.Seconds())
	}
	report := c.monitor.current()
	if report == nil {
		return
	}
	for _, name := range []string{"cgroups", "processes", "threads"} {
		node.with("cap", name).flag(c.capHit, slices.Contains(report.CapsHit, name))
	}
	if c.monitor.config.ProcRoot != "" {
		node.flag(c.gcAvailable, report.GCUnavailable == "")
	}
	for _, pod := range report.Pods {
		e := node.with("namespace", pod.Namespace).with("pod", pod.Name)
		e.cpu(&c.pod, pod.CPU)
		e.known(c.oomKills, pod.OOMKills)
		if slices.ContainsFunc(pod.Containers, func(c cgroup.ContainerReport) bool { return c.Verdict != "" }) || pod.BackPressure {
			e.flag(c.imbalance, pod.SidecarImbalance)
			e.flag(c.backPressure, pod.BackPressure)
		}
		for i := range pod.Containers {
			c.collectContainer(e.with("container", pod.Containers[i].Name), &pod.Containers[i])
		}
	}
}

func (c collector) collectContainer(e emitter, container *cgroup.ContainerReport) {
	if container.CPU == nil {
		e.value(c.unobserved, 1)
	}
	if container.Verdict != "" {
		e.with("verdict", string(container.Verdict)).value(c.verdict, 1)
	}
	e.cpu(&c.container, container.CPU)
	e.known(c.workingSet, container.WorkingSetBytes)
	e.known(c.memoryLimit, container.MemoryLimitBytes)
	gc := container.GC
	if gc == nil {
		return
	}
	e.with("runtime", gc.Runtime).with("collector", gc.Collector).value(c.gcInfo, 1)
	e.known(c.gcRunqueue, gc.RunqueueSeconds)
	e.known(c.gcRatio, gc.CPURatio)
	e.known(c.gcPerCore, gc.WorkersPerCore)
	for _, role := range gc.Roles {
		e := e.with("role", role.Role)
		e.value(c.gcCPU, role.CPUSeconds)
		e.value(c.gcThreads, float64(role.Threads))
	}
}

// emitter sends series that share one list of labels.
// prometheus.NewConstMetric would check and copy the labels again for each of thousands of series.
type emitter struct {
	metrics chan<- prometheus.Metric
	labels  []*dto.LabelPair // sorted by name, as the registry wants them
}

func (e emitter) with(name, value string) emitter {
	at, _ := slices.BinarySearchFunc(e.labels, name, func(pair *dto.LabelPair, name string) int {
		return strings.Compare(pair.GetName(), name)
	})
	pair := &dto.LabelPair{Name: &name, Value: new(strings.ToValidUTF8(value, "\uFFFD"))}
	e.labels = slices.Concat(e.labels[:at], []*dto.LabelPair{pair}, e.labels[at:])
	return e
}

func (e emitter) value(f family, value float64) { e.known(f, &value) }

func (e emitter) known(f family, value *float64) {
	if value != nil {
		e.metrics <- &series{f, e.labels, value}
	}
}

func (e emitter) flag(f family, set bool) {
	if set {
		e.value(f, 1)
	} else {
		e.value(f, 0)
	}
}

func (e emitter) cpu(f *cpuFamilies, cpu *cgroup.CPU) {
	if cpu == nil {
		return
	}
	e.known(f.periods, cpu.Periods)
	e.known(f.throttledPeriods, cpu.ThrottledPeriods)
	e.known(f.throttled, cpu.ThrottledSeconds)
	e.known(f.localThrottled, cpu.LocalThrottledSeconds)
	e.known(f.throttledRatio, cpu.ThrottledRatio)
	e.known(f.activeRatio, cpu.ActiveRatio)
	e.known(f.usage, cpu.UsageSeconds)
	e.known(f.limit, cpu.LimitCores)
	e.known(f.waiting, cpu.WaitingSeconds)
	e.known(f.stalled, cpu.StalledSeconds)
}

type series struct {
	family
	labels []*dto.LabelPair
	value  *float64
}

func (s *series) Desc() *prometheus.Desc { return s.desc }

func (s *series) Write(out *dto.Metric) error {
	out.Label = s.labels
	if s.counter {
		out.Counter = &dto.Counter{Value: s.value}
	} else {
		out.Gauge = &dto.Gauge{Value: s.value}
	}
	return nil
}

package throttling

import (
	"cmp"
	"runtime"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/procfs"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/node"
)

type nodeInfo struct {
	desc     *prometheus.Desc
	cpuModel string
	machine  func() (departure.Instance, *corev1.Node)
}

// NodeInfo returns the collector of nodesteward_node_info.
// What the instance's metadata leaves empty comes from the labels of the Node, which may be nil.
func NodeInfo(procRoot string, machine func() (departure.Instance, *corev1.Node)) prometheus.Collector {
	return nodeInfo{
		desc: prometheus.NewDesc("nodesteward_node_info", "What kind of machine this is. A label is empty if it is not known.",
			[]string{"instance_type", "zone", "purchase_option", "architecture", "cpu_model"}, nil),
		cpuModel: cpuModel(cmp.Or(procRoot, procfs.DefaultMountPoint)),
		machine:  machine,
	}
}

func (n nodeInfo) Describe(descs chan<- *prometheus.Desc) { descs <- n.desc }

func (n nodeInfo) Collect(metrics chan<- prometheus.Metric) {
	instance, own := n.machine()
	if own != nil {
		instance = node.FillFromLabels(instance, own.Labels)
	}
	metrics <- constMetric(n.desc, prometheus.GaugeValue, 1, instance.Type, instance.Zone, instance.LifeCycle, runtime.GOARCH, n.cpuModel)
}

func cpuModel(procRoot string) string {
	fs, err := procfs.NewFS(procRoot)
	if err != nil {
		return ""
	}
	cpus, err := fs.CPUInfo()
	if err != nil || len(cpus) == 0 {
		return ""
	}
	// On arm64 the kernel gives no name, only the numbers of the designer and the core.
	cpu := cpus[0]
	return cmp.Or(cpu.ModelName, strings.TrimSpace(cpu.VendorID+" "+cpu.Model))
}

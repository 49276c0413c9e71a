package throttling

import (
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/cgroup"
)

const (
	// repeatAfter is how long a container must go without a lasting verdict before the same verdict gives another Event.
	repeatAfter = time.Hour
	// eventsPerMinute is the limit for the whole node. Events over it are sent after a later sample.
	eventsPerMinute = 10
)

// eventEmitter gives one Event for each lasting bad verdict, and another only if the verdict gets worse.
type eventEmitter struct {
	warn     func(pod *corev1.Pod, reason, message string)
	reported map[containerName]warning
	sent     []time.Time // within the last minute
}

type containerName struct{ namespace, pod, container string }

type warning struct {
	verdict  cgroup.Verdict
	lastSeen time.Time
}

func (e *eventEmitter) emit(report *cgroup.Report, pods []*corev1.Pod) {
	now := report.Time
	maps.DeleteFunc(e.reported, func(_ containerName, last warning) bool { return now.Sub(last.lastSeen) >= repeatAfter })
	e.sent = slices.DeleteFunc(e.sent, func(at time.Time) bool { return now.Sub(at) >= time.Minute })
	for _, pod := range report.Pods {
		for _, c := range pod.Containers {
			if !c.Lasting {
				continue
			}
			name := containerName{pod.Namespace, pod.Name, c.Name}
			reported := e.reported[name].verdict
			if c.Verdict.Compare(reported) > 0 && len(e.sent) < eventsPerMinute {
				i := slices.IndexFunc(pods, func(p *corev1.Pod) bool { return p.Namespace == pod.Namespace && p.Name == pod.Name })
				e.warn(pods[i], reason(c.Verdict), message(pod, c))
				reported, e.sent = c.Verdict, append(e.sent, now)
			}
			e.reported[name] = warning{reported, now}
		}
	}
}

func reason(verdict cgroup.Verdict) string {
	switch verdict {
	case cgroup.MemoryRisk:
		return "MemoryRisk"
	case cgroup.Starved:
		return "CPUStarved"
	case cgroup.GCDominated:
		return "GCDominated"
	}
	return "CPUThrottled"
}

func message(pod cgroup.PodReport, c cgroup.ContainerReport) string {
	text := fmt.Sprintf("Container %s is %s. Remedy: %s.", c.Name, c.Finding, c.Remedy)
	if pod.SidecarImbalance && c.Verdict.Compare(cgroup.GCDominated) >= 0 {
		text += " Another container of this pod runs free, and may accept requests that this one can't serve."
	}
	return text
}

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
	// quietFor is how long a container must be well before the same verdict gives another Event.
	quietFor = time.Hour
	// eventsPerMinute is the whole node's limit. Those held back go out later.
	eventsPerMinute = 10
)

// warner gives one Event for each lasting bad verdict, and another only if the verdict gets worse.
type warner struct {
	warn func(pod *corev1.Pod, reason, message string)
	told map[containerName]warning
	sent []time.Time // within the last minute
}

type containerName struct{ namespace, pod, container string }

type warning struct {
	verdict  cgroup.Verdict
	lastSeen time.Time
}

func (w *warner) review(report *cgroup.Report, pods []*corev1.Pod) {
	now := report.Time
	if w.told == nil {
		w.told = map[containerName]warning{}
	}
	maps.DeleteFunc(w.told, func(_ containerName, told warning) bool { return now.Sub(told.lastSeen) >= quietFor })
	w.sent = slices.DeleteFunc(w.sent, func(at time.Time) bool { return now.Sub(at) >= time.Minute })
	for _, pod := range report.Pods {
		for _, c := range pod.Containers {
			if !c.Lasting {
				continue
			}
			name := containerName{pod.Namespace, pod.Name, c.Name}
			told := w.told[name].verdict
			if c.Verdict.Compare(told) > 0 && len(w.sent) < eventsPerMinute {
				i := slices.IndexFunc(pods, func(p *corev1.Pod) bool { return p.Namespace == pod.Namespace && p.Name == pod.Name })
				w.warn(pods[i], reason(c.Verdict), message(pod, c))
				told, w.sent = c.Verdict, append(w.sent, now)
			}
			w.told[name] = warning{told, now}
		}
	}
}

func reason(verdict cgroup.Verdict) string {
	switch verdict {
	case cgroup.MemoryRisk:
		return "MemoryRisk"
	case cgroup.GCDominated:
		return "GCDominated"
	}
	return "CPUThrottled"
}

func message(pod cgroup.PodReport, c cgroup.ContainerReport) string {
	text := fmt.Sprintf("Container %s is %s. Remedy: %s.", c.Name, c.Finding, c.Remedy)
	if pod.SidecarImbalance && c.Verdict != cgroup.Throttled {
		text += " Another container of this pod runs free, and may accept requests that this one can't serve."
	}
	return text
}

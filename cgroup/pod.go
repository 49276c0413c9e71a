package cgroup

import (
	"maps"
	"path"
	"slices"
	"time"

	"github.com/nodesteward/nodesteward/internal/host/cgroupfs"
)

type podState struct {
	meter meter
	kills counter
	// containerKills is what the containers add to kills on v1, where the kernel does not.
	containerKills uint64
	// dominated is when a container was last GC-dominated over a whole window.
	dominated  time.Time
	containers map[string]*containerState
}

func (w *sweep) pod(pod Pod, state *podState) PodReport {
	report := PodReport{Namespace: pod.Namespace, Name: pod.Name, Containers: make([]ContainerReport, 0, len(pod.Containers))}
	cgroup := w.podCgroup(pod, state)
	if cgroup != "" {
		if cpu, err := w.tree.CPU(cgroup); w.ok(err) {
			if state.meter.replaced(cgroup, cpu) {
				state.meter.restart(cgroup)
			}
			report.CPU = state.meter.update(w.report.Time, w.thresholds.Window, cpu, cgroupfs.Count{})
		}
	}

	maps.DeleteFunc(state.containers, func(name string, _ *containerState) bool {
		return !slices.ContainsFunc(pod.Containers, func(c Container) bool { return c.Name == name })
	})
	for _, c := range pod.Containers {
		container := state.containers[c.Name]
		if container == nil {
			container = &containerState{turn: len(w.report.Pods)}
			state.containers[c.Name] = container
		}
		if !w.tree.HierarchicalOOMKills() {
			state.containerKills += w.newKills(c, container)
		}
		if c.ID == "" {
			container.streak = streak{}
			continue
		}
		report.Containers = append(report.Containers, w.container(c, container, report.CPU))
		// A share taken over a few seconds is too noisy to turn traffic away on.
		if container.streak.verdict.atLeast(GCDominated) && container.meter.span() >= w.thresholds.Window*3/4 {
			state.dominated = w.report.Time
		}
	}

	if cgroup != "" {
		// The pod's cgroup outlives a container's, which is removed with the process that was killed.
		if kills, err := w.tree.OOMKills(cgroup); w.ok(err) && kills.Known {
			report.OOMKills = new(*state.kills.update(kills, 1) + float64(state.containerKills))
		}
	}
	report.SidecarImbalance = imbalanced(report.Containers)
	report.BackPressure = !state.dominated.IsZero() && w.report.Time.Sub(state.dominated) <= w.thresholds.Release
	return report
}

// podCgroup returns the cgroup that holds the pod's containers, or "" if none does.
func (w *sweep) podCgroup(pod Pod, state *podState) string {
	for _, c := range pod.Containers {
		if location := w.location(c.ID); location.OutsidePod {
			return ""
		} else if location.Cgroup != "" {
			return path.Dir(location.Cgroup)
		}
	}
	if cgroup, found := w.layout.Pods[pod.UID]; found {
		return cgroup
	}
	return state.meter.cgroup
}

// runKills is what has been counted of one run of a container.
type runKills struct {
	id    string
	count uint64
}

// newKills returns a container's OOM kills since the last sample, on v1. A fatal kill takes the cgroup
// with it, so a run that was seen with none and that the runtime reports as killed counts as one.
func (w *sweep) newKills(c Container, state *containerState) (kills uint64) {
	seen := &state.kills
	if seen.id != "" && seen.id == c.OOMKilledID && seen.count == 0 {
		seen.count, kills = 1, 1
	}
	cgroup := w.location(c.ID).Cgroup
	if cgroup == "" {
		return kills
	}
	if count, err := w.tree.OOMKills(cgroup); w.ok(err) && count.Known {
		if seen.id != c.ID {
			*seen = runKills{id: c.ID}
		}
		if count.Value > seen.count {
			kills += count.Value - seen.count
			seen.count = count.Value
		}
	}
	return kills
}

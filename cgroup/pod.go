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
	// containerKills is the containers' OOM kills on cgroup v1, which does not count them in the pod's cgroup.
	containerKills uint64
	// lastGCDominated is when a container was last GC-dominated over a whole window.
	lastGCDominated time.Time
	containers      map[string]*containerState
}

func (r *sampleRun) pod(pod Pod, state *podState) PodReport {
	report := PodReport{Namespace: pod.Namespace, Name: pod.Name, Containers: make([]ContainerReport, 0, len(pod.Containers))}
	cgroup := r.podCgroup(pod, state)
	if cgroup != "" {
		if cpu, err := r.tree.CPU(cgroup); r.ok(err) {
			if state.meter.replaced(cgroup, cpu) {
				state.meter.restart(cgroup)
			}
			report.CPU = state.meter.update(r.report.Time, r.thresholds.Window, cpu, cgroupfs.Count{})
		}
	}

	maps.DeleteFunc(state.containers, func(name string, _ *containerState) bool {
		return !slices.ContainsFunc(pod.Containers, func(c Container) bool { return c.Name == name })
	})
	for _, c := range pod.Containers {
		container := state.containers[c.Name]
		if container == nil {
			container = &containerState{samples: len(r.report.Pods)}
			state.containers[c.Name] = container
		}
		if !r.tree.HierarchicalOOMKills() {
			state.containerKills += r.newKills(c, container)
		}
		if c.ID == "" {
			container.verdict = verdictState{}
			continue
		}
		report.Containers = append(report.Containers, r.container(c, container, quota{cgroup, report.CPU}))
		// A share taken over a few seconds is too noisy to turn traffic away on.
		if container.verdict.current.atLeast(GCDominated) && container.meter.span() >= r.thresholds.Window*3/4 {
			state.lastGCDominated = r.report.Time
		}
	}

	if cgroup != "" {
		// The pod's cgroup outlives a container's, which is removed with the process that was killed.
		if kills, err := r.tree.OOMKills(cgroup); r.ok(err) && kills.Known {
			report.OOMKills = new(*state.kills.update(kills, 1) + float64(state.containerKills))
		}
	}
	report.SidecarImbalance = imbalanced(report.Containers)
	report.BackPressure = !state.lastGCDominated.IsZero() && r.report.Time.Sub(state.lastGCDominated) <= r.thresholds.Release
	return report
}

// podCgroup returns the cgroup that holds the pod's containers, or "" if none does.
func (r *sampleRun) podCgroup(pod Pod, state *podState) string {
	for _, c := range pod.Containers {
		if location := r.location(c.ID); location.OutsidePod {
			return ""
		} else if location.Cgroup != "" {
			return path.Dir(location.Cgroup)
		}
	}
	if cgroup, found := r.layout.Pods[pod.UID]; found {
		return cgroup
	}
	return state.meter.cgroup
}

// killCount is the OOM kills counted so far for one container ID.
type killCount struct {
	id    string
	count uint64
}

// newKills returns a container's OOM kills since the last sample, on v1. A fatal kill removes the cgroup before
// it can be read, so a container that the runtime reports as OOM-killed counts as one kill if none was seen.
func (r *sampleRun) newKills(c Container, state *containerState) (kills uint64) {
	seen := &state.kills
	if seen.id != "" && seen.id == c.OOMKilledID && seen.count == 0 {
		seen.count, kills = 1, 1
	}
	cgroup := r.location(c.ID).Cgroup
	if cgroup == "" {
		return kills
	}
	if count, err := r.tree.OOMKills(cgroup); r.ok(err) && count.Known {
		if seen.id != c.ID {
			*seen = killCount{id: c.ID}
		}
		if count.Value > seen.count {
			kills += count.Value - seen.count
			seen.count = count.Value
		}
	}
	return kills
}

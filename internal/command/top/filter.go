package top

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/nodesteward/nodesteward/cgroup"
	"github.com/nodesteward/nodesteward/internal/cli"
)

// Filter picks pods. An empty field picks all.
type Filter struct {
	Namespace string
	// Selector is a label selector.
	Selector string
	// Name is a pod's, or any workload's.
	Name cli.Name
}

func (f Filter) isEmpty() bool { return f.Namespace+f.Selector == "" && f.Name.IsZero() }

// picks applies the name to a pod whose owners are known.
func (f Filter) picks(p pod) bool {
	return f.Name.IsZero() || f.Name.Is(p.namespace, "Pod", p.name) || f.Name.Is(p.namespace, p.workload.Kind, p.workload.Name) ||
		f.Name.Is(p.namespace, "ReplicaSet", p.replicaSet)
}

// workloadKinds are those whose pods are named after them.
var workloadKinds = []string{"Deployment", "Rollout", "StatefulSet", "DaemonSet", "ReplicaSet", "Job", "CronJob"}

// generatedSuffix is what controllers add to a workload's name. Kubernetes leaves vowels, 0, 1 and 3 out of its hashes.
var generatedSuffix = regexp.MustCompile(`^(-[0-9]+|(-[0-9]+|-[bcdfghj-np-tv-xz24-9]{6,10})?-[bcdfghj-np-tv-xz24-9]{5})$`)

// picksByName is for a report, which does not say who owns a pod.
func (f Filter) picksByName(p cgroup.PodReport) bool {
	suffix, begins := strings.CutPrefix(p.Name, f.Name.Name)
	named := f.Name.IsZero() || begins && (suffix == "" && f.Name.Allows(p.Namespace, "Pod") || generatedSuffix.MatchString(suffix) &&
		slices.ContainsFunc(workloadKinds, func(kind string) bool { return f.Name.Allows(p.Namespace, kind) }))
	return named && (f.Namespace == "" || f.Namespace == p.Namespace)
}

// Filtered narrows a source's reports. Reports hold no labels, so a selector needs the cluster, which may else be nil.
func Filtered(source Source, filter Filter, cluster *Cluster) Source {
	read := source.Read
	source.filtered = !filter.isEmpty()
	source.Read = func(ctx context.Context) (*cgroup.Report, error) {
		picks := filter.picksByName
		if filter.Selector != "" {
			pods, err := cluster.pods(ctx, filter)
			if err != nil {
				return nil, err
			}
			picks = func(p cgroup.PodReport) bool { return pods[podName{p.Namespace, p.Name}] != nil }
		}
		report, err := read(ctx)
		if err == nil {
			report.Pods = slices.DeleteFunc(report.Pods, func(p cgroup.PodReport) bool { return !picks(p) })
		}
		return report, err
	}
	return source
}

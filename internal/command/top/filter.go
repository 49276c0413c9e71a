package top

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/nodesteward/nodesteward/cgroup"
)

// Filter picks pods. An empty field picks all.
type Filter struct {
	Namespace string
	// Selector is a label selector.
	Selector string
	// kind is empty if name may be a pod's or any workload's.
	kind, name string
}

// kinds holds kubectl's words for each kind, less the plural.
var kinds = map[string]string{
	"pod": "Pod", "po": "Pod", "deployment": "Deployment", "deploy": "Deployment",
	"statefulset": "StatefulSet", "sts": "StatefulSet", "daemonset": "DaemonSet", "ds": "DaemonSet",
	"replicaset": "ReplicaSet", "rs": "ReplicaSet", "job": "Job", "cronjob": "CronJob", "cj": "CronJob",
}

// SetName takes the name of a pod or a workload, as NAME or KIND/NAME.
func (f *Filter) SetName(text string) error {
	word, name, hasKind := strings.Cut(strings.ToLower(strings.TrimSpace(text)), "/")
	if !hasKind {
		word, name = "", word
	}
	word, _, _ = strings.Cut(word, ".") // kubectl get -o name prints deployment.apps/cart
	kind, known := kinds[word]
	if !known {
		kind, known = kinds[strings.TrimSuffix(word, "s")]
	}
	switch {
	case name == "" || strings.Contains(name, "/"):
		return errors.New("want the name of a pod or a workload, such as cart or deployment/cart")
	case hasKind && !known:
		return fmt.Errorf("%q is not pod, deployment, statefulset, daemonset, replicaset, job or cronjob; a namespace goes after -n", word)
	}
	f.kind, f.name = kind, name
	return nil
}

func (f Filter) isEmpty() bool { return f == Filter{} }

// picks applies the name to a pod whose owners are known.
func (f Filter) picks(p pod) bool {
	is := func(kind, name string) bool { return name == f.name && (f.kind == "" || f.kind == kind) }
	if p.workload.Kind == "Job" && is("CronJob", scheduledSuffix.ReplaceAllString(p.workload.Name, "")) {
		return true
	}
	return f.name == "" || is("Pod", p.name) || is(p.workload.Kind, p.workload.Name) || is("ReplicaSet", p.replicaSet)
}

// scheduledSuffix is what a CronJob adds to its name for each Job: the scheduled time.
var scheduledSuffix = regexp.MustCompile(`-[0-9]+$`)

// generatedSuffix is what controllers add to a workload's name. Kubernetes leaves vowels, 0, 1 and 3 out of its hashes.
var generatedSuffix = regexp.MustCompile(`^(-[0-9]+|(-[0-9]+|-[bcdfghj-np-tv-xz24-9]{6,10})?-[bcdfghj-np-tv-xz24-9]{5})$`)

// picksByName is for a report, which does not say who owns a pod.
func (f Filter) picksByName(p cgroup.PodReport) bool {
	suffix, hasName := strings.CutPrefix(p.Name, f.name)
	named := f.name == "" || hasName && (suffix == "" || f.kind != "Pod" && generatedSuffix.MatchString(suffix))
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

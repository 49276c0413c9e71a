// Package history answers what happened to a pod, a workload or a node, from the agents' records.
package history

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/history"
)

// Query selects departures. All that is set must match.
type Query struct {
	Pod, Workload Name
	// Node is a Node's name or an instance's ID.
	Node  string
	Since time.Time
}

func (q Query) aboutPods() bool { return q.Pod.Name != "" || q.Workload.Name != "" }

// Named reports whether the query asks about something by name, so that finding nothing is a negative answer.
func (q Query) Named() bool { return q.aboutPods() || q.Node != "" }

// Name is [NAMESPACE/]NAME. A kind may stand in place of the namespace or after it, as kubectl prints it.
type Name struct {
	Prefixes []string
	Name     string
}

var namePart = regexp.MustCompile(`^[a-z0-9][-a-z0-9._:]*$`)

// ParseName takes any letter case. An empty text gives the zero Name.
func ParseName(text string) (Name, error) {
	if text == "" {
		return Name{}, nil
	}
	parts := strings.Split(strings.ToLower(text), "/")
	if len(parts) > 3 || slices.ContainsFunc(parts, func(part string) bool { return !namePart.MatchString(part) }) {
		return Name{}, errors.New("want NAME or NAMESPACE/NAME")
	}
	return Name{parts[:len(parts)-1], parts[len(parts)-1]}, nil
}

func (n Name) String() string { return strings.Join(append(slices.Clone(n.Prefixes), n.Name), "/") }

var shortKinds = map[string]string{
	"po": "pod", "deploy": "deployment", "sts": "statefulset", "ds": "daemonset", "rs": "replicaset", "cj": "cronjob",
}

func (n Name) allows(namespace, kind string) bool {
	kind = strings.ToLower(kind)
	return !slices.ContainsFunc(n.Prefixes, func(prefix string) bool {
		resource, _, _ := strings.Cut(prefix, ".")
		return prefix != namespace && resource != kind && resource != kind+"s" && shortKinds[resource] != kind
	})
}

// cronSuffix is what a CronJob adds to its name to name a Job: the minutes since 1970.
var cronSuffix = regexp.MustCompile(`-\d{8,}$`)

func (q Query) matchesWorkload(p *history.Pod) bool {
	w, want := p.Workload, q.Workload
	return want.Name == "" || w.Name == want.Name && want.allows(p.Namespace, w.Kind) ||
		w.Kind == "" && p.Name == want.Name && want.allows(p.Namespace, "Pod") ||
		w.Kind == "Job" && cronSuffix.ReplaceAllString(w.Name, "") == want.Name && want.allows(p.Namespace, "CronJob")
}

// matchesPod also takes the name of a replacement, which is the pod that a person finds running.
func (q Query) matchesPod(p *history.Pod) bool {
	return q.Pod.Name == "" || (p.Name == q.Pod.Name || p.Replacement.Name == q.Pod.Name) && q.Pod.allows(p.Namespace, "Pod")
}

func (q Query) matchesRecord(r *history.Record) bool {
	return !r.Updated.Before(q.Since) && (q.Node == "" || strings.EqualFold(r.Node, q.Node) || strings.EqualFold(r.Instance.ID, q.Node))
}

var timeLayouts = []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly}

// ParseSince reads a duration, or a time. That is in UTC, as all that the command prints, unless it has an offset.
func ParseSince(text string, now time.Time) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	if d, err := cli.ParseDuration(strings.TrimSuffix(strings.ToLower(text), " ago")); err == nil {
		return now.Add(-d), nil
	}
	fields := strings.Fields(strings.TrimSuffix(strings.ToUpper(text), "UTC"))
	for _, layout := range timeLayouts {
		if t, err := time.Parse(layout, strings.Join(fields, "T")); err == nil {
			if t.After(now) {
				return time.Time{}, errors.New("that is in the future; a time with no offset is in UTC")
			}
			return t.UTC(), nil
		}
	}
	return time.Time{}, errors.New("want a duration such as 12h or 2d, or a time such as 2031-03-04 03:00")
}

// Package history answers what happened to a pod, a workload or a node, from the agents' records.
package history

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/history"
)

// Query selects departures. All that is set must match.
type Query struct {
	Pod, Workload cli.Name
	Namespace     string
	// Node is a Node's name, with or without its domain, or an instance's ID.
	Node  string
	Since time.Time
}

func (q Query) aboutPods() bool { return q.Pod.Name+q.Workload.Name+q.Namespace != "" }

// Named reports whether the query asks about something by name, so that finding nothing is a negative answer.
func (q Query) Named() bool { return q.aboutPods() || q.Node != "" }

func (q Query) matchesWorkload(p *history.Pod) bool {
	w := p.Workload
	return (q.Namespace == "" || q.Namespace == p.Namespace) &&
		(q.Workload.IsZero() || q.Workload.Is(p.Namespace, cmp.Or(w.Kind, "Pod"), cmp.Or(w.Name, p.Name)))
}

func (q Query) matchesPod(namespace, name string) bool {
	return q.Pod.IsZero() || q.Pod.Is(namespace, "Pod", name)
}

func (q Query) matchesRecord(r *history.Record) bool {
	return !r.Updated.Before(q.Since) && (q.Node == "" || cli.NodeIs(q.Node, r.Node, r.Instance.ID))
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

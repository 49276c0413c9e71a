package top

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/cgroup"
	"github.com/nodesteward/nodesteward/internal/amount"
)

// Grouping is a trait of nodes by which a workload's pods are told apart.
type Grouping string

// The groupings.
const (
	Ungrouped      Grouping = "none"
	ByInstanceType Grouping = "instance-type"
	ByZone         Grouping = "zone"
)

var groupLabels = map[Grouping]string{ByInstanceType: corev1.LabelInstanceTypeStable, ByZone: corev1.LabelTopologyZone}

// Query says which workloads to describe, and how.
type Query struct {
	Filter
	By Grouping
	// Trim also suggests lower limits.
	Trim bool
}

// Summary describes workloads. It is the document of top --cluster -o json.
type Summary struct {
	Time time.Time `json:"time"`
	By   Grouping  `json:"by"`
	// Containers is worst first.
	Containers []Replicas   `json:"containers"`
	Unanswered []Unanswered `json:"unanswered,omitempty"`
}

// Replicas describes one container of a workload, over its pods in one group.
type Replicas struct {
	Workload
	Container string `json:"container"`
	Group     string `json:"group,omitempty"`
	Pods      int    `json:"pods"`
	// Verdicts counts the pods by verdict.
	Verdicts map[cgroup.Verdict]int `json:"verdicts"`

	// These are means over the pods for which they are known.
	UsedCores      *float64 `json:"usedCores,omitempty"`
	ThrottledRatio *float64 `json:"throttledRatio,omitempty"`
	ActiveRatio    *float64 `json:"activeRatio,omitempty"`
	GCRatio        *float64 `json:"gcRatio,omitempty"`

	// The rest are those of WorstPod: of the pods with the worst verdict, the one that needs the most.
	WorstPod       string             `json:"worstPod"`
	Verdict        cgroup.Verdict     `json:"verdict,omitempty"`
	LimitCores     *float64           `json:"limitCores,omitempty"`
	SharesPodLimit bool               `json:"sharesPodLimit,omitempty"`
	Finding        string             `json:"finding,omitempty"`
	Remedy         string             `json:"remedy,omitempty"`
	Suggestion     *cgroup.Suggestion `json:"suggestion,omitempty"`

	// row is the worst pod's, with the means in place of its own figures.
	row row
}

type replicasKey struct {
	Workload
	container, group string
}

// Summarize describes the workloads of the pods that the query picks. It reads only, if that is not nil, and else the pods' agents.
func (c *Cluster) Summarize(ctx context.Context, query Query, only *cgroup.Report) (*Summary, error) {
	pods, err := c.pods(ctx, query.Filter)
	if err != nil {
		return nil, err
	}
	if len(pods) == 0 {
		return nil, errors.New("no running pod matches")
	}
	var groups map[string]string
	if label, grouped := groupLabels[query.By]; grouped {
		groups, err = c.nodeLabel(ctx, label)
		if err != nil {
			return nil, err
		}
	}
	replicas := map[replicasKey][]row{}
	take := func(report *cgroup.Report) {
		for _, r := range rows(report) {
			if p := pods[r.pod]; p != nil {
				key := replicasKey{p.workload, r.Name, groups[p.node]}
				replicas[key] = append(replicas[key], r)
			}
		}
	}
	summary := &Summary{Time: time.Now(), By: query.By, Containers: []Replicas{}}
	if only != nil {
		take(only)
	} else {
		summary.Unanswered, err = c.askAgents(ctx, pods, take)
		if err != nil {
			return nil, err
		}
	}
	picked := map[replicasKey]int{}
	for _, p := range pods {
		picked[replicasKey{Workload: p.workload, group: groups[p.node]}]++
	}
	for key, rows := range replicas {
		merged := merge(key, rows)
		if query.Trim {
			merged.trim(rows, picked[replicasKey{Workload: key.Workload, group: key.group}])
		}
		summary.Containers = append(summary.Containers, merged)
	}
	slices.SortFunc(summary.Containers, func(a, b Replicas) int { return cmp.Or(worseFirst(a.row, b.row), cmp.Compare(a.Group, b.Group)) })
	if query.By != Ungrouped {
		summary.keepGroupsTogether()
	}
	return summary, nil
}

// keepGroupsTogether moves each container's rows up to its worst one, so that they can be compared.
func (s *Summary) keepGroupsTogether() {
	first := map[string]int{}
	for i, r := range slices.Backward(s.Containers) {
		first[r.row.name] = i
	}
	slices.SortStableFunc(s.Containers, func(a, b Replicas) int { return cmp.Compare(first[a.row.name], first[b.row.name]) })
}

// needsMore orders replicas by verdict, and then by what is suggested for them.
func needsMore(a, b row) int {
	need := func(r row) cgroup.Suggestion { return *cmp.Or(r.Suggestion, &cgroup.Suggestion{}) }
	return cmp.Or(a.Verdict.Compare(b.Verdict), cmp.Compare(need(a).LimitCores, need(b).LimitCores),
		cmp.Compare(need(a).RequestCores, need(b).RequestCores), worseFirst(b, a))
}

func merge(key replicasKey, replicas []row) Replicas {
	worst := slices.MaxFunc(replicas, needsMore)
	mean := func(figure func(row) *float64) *float64 {
		var sum, count float64
		for _, r := range replicas {
			if value := figure(r); value != nil {
				sum, count = sum+*value, count+1
			}
		}
		if count == 0 {
			return nil
		}
		return new(sum / count)
	}
	merged := Replicas{
		Workload: key.Workload, Container: key.container, Group: key.group, Pods: len(replicas), Verdicts: map[cgroup.Verdict]int{},
		UsedCores:      mean(func(r row) *float64 { return r.used }),
		ThrottledRatio: mean(func(r row) *float64 { return r.limit.ThrottledRatio }),
		ActiveRatio:    mean(func(r row) *float64 { return r.limit.ActiveRatio }),
		GCRatio:        mean(func(r row) *float64 { return r.gcShare }),
		WorstPod:       worst.pod.name, Verdict: worst.Verdict, LimitCores: worst.limit.LimitCores, SharesPodLimit: worst.SharesPodLimit,
		Finding: worst.Finding, Remedy: worst.Remedy, Suggestion: worst.Suggestion,
	}
	for _, r := range replicas {
		if r.Verdict != "" {
			merged.Verdicts[r.Verdict]++
		}
	}
	worst.name = displayName(key.Workload.String(), key.container)
	worst.used, worst.gcShare = merged.UsedCores, merged.GCRatio
	worst.limit.ThrottledRatio, worst.limit.ActiveRatio = merged.ThrottledRatio, merged.ActiveRatio
	merged.row = worst
	return merged
}

// trim suggests a lower limit if each of so many pods is seen to be well under its own.
func (r *Replicas) trim(replicas []row, pods int) {
	const (
		headroom = 1.5
		// Between headroom and tooHigh a limit is left alone, so that noise gives no advice.
		tooHigh = 1.8
		// minActive leaves out a load with idle periods, whose bursts need far more than its mean.
		minActive = 0.95
	)
	var peak float64
	for _, replica := range replicas {
		l := replica.limit
		if replica.Verdict != cgroup.OK || replica.SharesPodLimit ||
			replica.used == nil || l.LimitCores == nil || l.ThrottledRatio == nil ||
			l.ActiveRatio == nil || *l.ThrottledRatio > 0.05 || *l.ActiveRatio < minActive {
			return
		}
		peak = max(peak, *replica.used)
	}
	switch limit, lower := *r.LimitCores, amount.RoundCores(peak*headroom); {
	case limit <= peak*tooHigh || lower >= limit:
	case len(replicas) < pods: // the busiest may be among the others
		r.Remedy = fmt.Sprintf("no lower limit is suggested, because only %d of its %d pods have figures", len(replicas), pods)
	default:
		r.Suggestion = &cgroup.Suggestion{Basis: cgroup.Estimate, LimitCores: lower}
		r.Remedy = fmt.Sprintf(
			"lower the CPU limit of %s to %s (an estimate: its busiest pod's mean is %s; bursts, "+
				"and load outside the last window, are not seen)",
			amount.Cores(limit), amount.Cores(lower), amount.Cores(peak))
	}
	r.row.Suggestion, r.row.Remedy = r.Suggestion, r.Remedy
}

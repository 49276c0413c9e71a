package eviction

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// Preview is what a drain would do, in order.
type Preview []PreviewRow

// PreviewRow is what a drain would do with one pod.
type PreviewRow struct {
	Pod              string             `json:"pod"`
	Tier             Tier               `json:"tier"`
	Grace            departure.Duration `json:"grace"`
	WaitsForBalancer bool               `json:"waitsForBalancer"`
	ForceAt          time.Time          `json:"forceAt,omitzero"`
	Surges           bool               `json:"surges"`
	NoSurgeBecause   string             `json:"noSurgeBecause,omitempty"`
	HeldBecause      string             `json:"heldBecause,omitempty"`
	WaitsForJob      bool               `json:"waitsForJob,omitempty"`
}

// SurgePreview says whether a pod would surge, or else why not. Latest is as for Surger.Check.
type SurgePreview func(pod *corev1.Pod, latest time.Time) (surges bool, why string)

// Preview plans the eviction of the pods, and changes nothing.
func (r Rules) Preview(ctx context.Context, api ServiceReader, pods []*corev1.Pod, now time.Time, surges SurgePreview) Preview {
	leaving, needs := r.Leaving(pods)
	timetable := NewTimetable(r.Plan.Since, r.Plan.Deadline, needs)
	waiting := timetable.forWaiting(r.Plan, needs)
	traffic := readAllTraffic(ctx, api, leaving)
	preview := Preview{}
	for i, pod := range leaving {
		surged, why := surges(pod, waiting.FullGraceUntil(needs[i]))
		preview = append(preview, PreviewRow{
			Surges: surged, NoSurgeBecause: why,
			Pod: workload.Name(pod), Tier: needs[i].Tier, Grace: departure.Duration(timetable.Grace(needs[i], r.Plan.Since)),
			WaitsForBalancer: timetable.WaitsForBalancers() && traffic[pod.Namespace].Reaches(pod),
			ForceAt:          timetable.Times(needs[i]).ForceAt,
			HeldBecause:      r.HoldsStart(pod, now), WaitsForJob: r.WaitsForJob(pod),
		})
	}
	slices.SortFunc(preview, func(a, b PreviewRow) int { return cmp.Or(cmp.Compare(a.Tier, b.Tier), cmp.Compare(a.Pod, b.Pod)) })
	return preview
}

// Print writes the steps, and the preview as a table with times counted from now.
func (p Preview) Print(w io.Writer, steps []departure.Step, now time.Time) error {
	fmt.Fprintf(w, "Steps: %s\n", strings.Trim(fmt.Sprint(steps), "[]"))
	if len(p) == 0 {
		_, err := fmt.Fprintln(w, "No pod would be evicted.")
		return err
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "POD\tTIER\tGRACE\tEVICTED\tBUDGET OVERRIDDEN\tSURGE")
	for _, row := range p {
		evicted, overridden := "at once", "never"
		if row.HeldBecause != "" {
			evicted = "held: " + row.HeldBecause
		} else if row.WaitsForJob {
			evicted = "after --wait-for-jobs"
		} else if row.Surges {
			evicted = "once replaced"
		} else if row.WaitsForBalancer {
			evicted = "after --lb-wait"
		} else if row.Tier > p[0].Tier {
			evicted = "after the tier before"
		}
		if !row.ForceAt.IsZero() {
			overridden = "in " + max(row.ForceAt.Sub(now), 0).Round(time.Second).String()
		}
		surge := "yes"
		if !row.Surges {
			surge = "no: " + strings.Join(strings.FieldsFunc(row.NoSurgeBecause, unicode.IsControl), " ")
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", row.Pod, row.Tier, time.Duration(row.Grace), evicted, overridden, surge)
	}
	return table.Flush()
}

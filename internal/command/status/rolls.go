package status

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/fleet"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/request"
)

// stuckAfter is how long a node may be away before that is a fault. The alert NodestewardRotationStuck has the same.
const stuckAfter = 15 * time.Minute

// Roll is how far one has come.
type Roll struct {
	ID      string           `json:"id"`
	Action  departure.Action `json:"action"`
	By      string           `json:"by,omitempty"`
	Started time.Time        `json:"started"`
	Size    int              `json:"size"`
	Done    int              `json:"done"`
	// Leaving includes the nodes that are away. Left counts those that a halted roll has left as they were.
	Leaving int                `json:"leaving"`
	Waiting int                `json:"waiting"`
	Left    int                `json:"left"`
	Failed  []fleet.FailedNode `json:"failed,omitempty"`
	// Stuck says what has held it up for too long.
	Stuck string `json:"stuck,omitempty"`
}

func (f *Fleet) readRolls(ctx context.Context, leases kube.Leases) {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	records, err := fleet.Rolls{Leases: leases}.List(ctx)
	if err == nil {
		f.Awaited, err = fleet.ListAwaited(ctx, leases)
	}
	if err != nil {
		f.PauseUnknown = "rolls are not shown: " + err.Error()
	}
	for i, record := range records {
		if roll, current := f.rollOf(record, records[:i]); current {
			f.Rolls = append(f.Rolls, roll)
		}
	}
}

func (f *Fleet) rollOf(record *fleet.Roll, later []*fleet.Roll) (roll Roll, current bool) {
	asked := record.Request
	roll = Roll{ID: asked.ID, Action: asked.Action, By: asked.By, Started: record.Started, Size: asked.Roll.Size, Failed: record.Failed}
	// counted has the nodes that are not done.
	counted, ended := map[string]bool{}, record.Started
	// resumable is set if a node that was left is in no later roll.
	var resumable bool
	for _, away := range f.Awaited {
		if away.Roll == roll.ID {
			roll.Leaving, counted[away.Node] = roll.Leaving+1, true
			if f.Time.Sub(away.Since) > stuckAfter {
				roll.Stuck = cmp.Or(roll.Stuck, away.Node+" is not back")
			}
		}
	}
	for i := range f.Nodes {
		n := &f.Nodes[i]
		switch holds := n.Departure.Holds(departure.Requested, roll.ID); {
		case counted[n.Name], !n.Deleted.IsZero():
			continue
		case holds && n.Departure.HasBegun():
			roll.Leaving++
		case holds, n.request.ID == roll.ID && n.Last.Request != roll.ID && f.Time.Before(n.request.Expires):
			roll.Waiting++
		case record.HasYetToRoll(n.uid, n.bootID):
			roll.Left++
			resumable = resumable || !slices.ContainsFunc(later, func(r *fleet.Roll) bool { return r.HasYetToRoll(n.uid, n.bootID) })
			if n.Last.Request == roll.ID {
				ended = departure.Later(ended, n.Last.Ended)
			}
		default:
			continue
		}
		counted[n.Name] = true
	}
	for _, failed := range roll.Failed {
		counted[failed.Node] = true
	}
	roll.Done = max(roll.Size-len(counted), 0)
	return roll, roll.Leaving+roll.Waiting > 0 || len(roll.Failed) > 0 && resumable && f.Time.Sub(ended) < failedRequestShown
}

func (r Roll) lines(now time.Time) []string {
	progress := fmt.Sprintf("%d of %d done", r.Done, r.Size)
	for i, count := range []int{r.Leaving, r.Waiting, r.Left} {
		if count > 0 {
			progress += fmt.Sprintf(", %d %s", count, []string{"leaving", "waiting", "left as they were"}[i])
		}
	}
	about := fmt.Sprintf("%s (%s), started %s ago", r.ID, r.Action, since(r.Started, now))
	if r.By != "" {
		about += " by " + departure.ShortUser(r.By)
	}
	switch {
	case len(r.Failed) > 0:
		return slices.Concat([]string{
			fmt.Sprintf("ROLL HALTED: %s: %s.", about, progress),
			fmt.Sprintf("It failed on %s: %.400s", r.Failed[0].Node, r.Failed[0].Reason),
		}, r.remedy())
	case r.Stuck != "":
		return []string{fmt.Sprintf("ROLL STUCK: %s: %s, and %s. To end it: nodesteward roll --cancel", about, progress, r.Stuck)}
	}
	return []string{fmt.Sprintf("Roll %s: %s.", about, progress)}
}

// remedy is meant to be pasted into a shell, and the ID comes from a Lease.
func (r Roll) remedy() []string {
	if r.Left == 0 || !request.ValidRollID(r.ID) {
		return nil
	}
	return []string{"Fix that, and then run: nodesteward roll --resume=" + r.ID}
}

func describeAwaited(a fleet.Awaited, now time.Time) string {
	what := cmp.Or(a.Missing, "no new node has taken its place")
	if a.Reboot {
		what = cmp.Or(a.Missing, "it is not back from its reboot")
	}
	text := fmt.Sprintf("%s went down %s ago, and %s.", a.Node, since(a.Since, now), what)
	if now.Sub(a.Since) > stuckAfter {
		return "NOT BACK: " + text
	}
	return text
}

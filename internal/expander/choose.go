package expander

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"
)

// Reason says what decided a Choice.
type Reason string

// The reasons.
const (
	Passed            Reason = "passed"             // no option is avoided, and there are no shares
	Avoided           Reason = "avoided"            // some options are dropped, and the others pass
	AllAvoided        Reason = "all-avoided"        // all would be dropped, so none is
	BelowShare        Reason = "below-share"        // the shares chose
	HistoryUnreadable Reason = "history-unreadable" // all options pass
)

// Reasons lists them.
func Reasons() []Reason { return []Reason{Passed, Avoided, AllAvoided, BelowShare, HistoryUnreadable} }

// Choice is the answer to one request.
type Choice struct {
	// Groups is never empty, unless there were no options.
	Groups []string
	Reason Reason
	// Details has a sentence for each option that was avoided, and for each share that won.
	Details []string
}

// option is a group that could grow.
type option struct {
	id string
	machine
}

func idsOf(options []option) []string {
	ids := make([]string, len(options))
	for i, o := range options {
		ids[i] = o.id
	}
	return ids
}

// choose drops the spot options of pools that had a notice, and then applies the shares, which may be nil.
// groups is all of the cluster's, the options among them.
func choose(options, groups []option, noticed map[pool]time.Time, shares *Shares, nodes []machine) Choice {
	choice := Choice{Reason: Passed}
	var left []option
	for _, o := range options {
		if at, avoided := noticed[o.pool]; avoided && o.spot {
			choice.Reason = Avoided
			detail := fmt.Sprintf("%s is spot %s, which had a notice at %s", o.id, o.pool, at.UTC().Format(time.RFC3339))
			choice.Details = append(choice.Details, detail)
		} else {
			left = append(left, o)
		}
	}
	// An empty answer means no scale-up, and a node that may be taken back is better than none.
	if len(left) == 0 {
		left, choice.Reason = options, AllAvoided
	}
	if shares != nil {
		var why []string
		left, why = shares.furthestBelow(left, groups, nodes)
		choice.Details = append(why, choice.Details...)
		if choice.Reason != AllAvoided {
			choice.Reason = BelowShare
		}
	}
	choice.Groups = idsOf(left)
	return choice
}

// furthestBelow returns the options whose target exceeds their present share by the most percentage points.
// Several can tie, as one instance type does in three zones. The next expander then chooses among those.
func (s *Shares) furthestBelow(options, groups []option, nodes []machine) (best []option, why []string) {
	aliases := s.aliases(groups)
	cpus, total := map[string]int64{}, int64(0)
	for _, n := range nodes {
		cpus[cmp.Or(s.entryOf(n), aliases[n.group])] += n.milliCPUs
		total += n.milliCPUs
	}
	largest := math.Inf(-1)
	for _, o := range options {
		entry := cmp.Or(s.entryOf(o.machine), aliases[o.group])
		target, present := s.target(entry), 100*float64(cpus[entry])/float64(max(total, 1))
		// Rounding keeps equal gaps equal.
		gap := math.Round((target - present) * 1e6)
		if gap > largest {
			largest, best, why = gap, nil, nil
		}
		if gap == largest {
			best = append(best, o)
			why = append(why, fmt.Sprintf("%s has %.1f%% of the CPUs, and a target of %.1f%%", cmp.Or(entry, "the rest"), present, target))
		}
	}
	slices.Sort(why)
	return best, slices.Compact(why)
}

// aliases maps a group label's value to the entry that names the same group by its ID, which is on no Node's labels.
func (s *Shares) aliases(groups []option) map[string]string {
	aliases := map[string]string{}
	for _, o := range groups {
		if s.byGroup && o.group != "" {
			aliases[o.group] = cmp.Or(aliases[o.group], s.entryOf(o.machine))
		}
	}
	return aliases
}

// entryOf returns the name under which the shares list a machine, or "" for the rest.
func (s *Shares) entryOf(m machine) string {
	names := []string{m.instanceType}
	if s.byGroup {
		names = []string{m.group, m.cloudGroup}
	}
	for _, name := range names {
		if _, listed := s.percent[name]; listed {
			return name
		}
	}
	return ""
}

func (s *Shares) target(entry string) float64 {
	if entry == "" {
		return s.rest
	}
	return s.percent[entry]
}

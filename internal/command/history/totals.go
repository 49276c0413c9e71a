package history

import (
	"cmp"
	"maps"
	"slices"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/history"
)

// Totals adds up the departures that match, the largest first.
type Totals struct {
	ByCause    []CauseTotal    `json:"byCause"`
	ByInstance []InstanceTotal `json:"byInstance"`
}

// CauseTotal is the departures of one cause, and all of their pods.
type CauseTotal struct {
	Cause      departure.Source `json:"cause"`
	Departures int              `json:"departures"`
	Drains     int              `json:"drains"`
	Stopped    int              `json:"podsStopped"`
	GraceCut   int              `json:"graceCut"`
	Overridden int              `json:"overridden"`
}

// InstanceTotal is the departures of one instance type in one zone.
type InstanceTotal struct {
	Type       string `json:"type"`
	Zone       string `json:"zone"`
	Departures int    `json:"departures"`
	// Spot and Rebalance count notices. One that was in force during two departures counts once.
	Spot      int `json:"spot"`
	Rebalance int `json:"rebalance"`
}

func totalsOf(departures []Departure) Totals {
	type notice struct {
		node   string
		source departure.Source
		seen   int64
	}
	causes, instances, counted := map[departure.Source]CauseTotal{}, map[[2]string]InstanceTotal{}, map[notice]bool{}
	for _, d := range departures {
		c := causes[d.Cause]
		c.Cause, c.Departures = d.Cause, c.Departures+1
		c.Stopped, c.GraceCut, c.Overridden = c.Stopped+d.Counts.Stopped, c.GraceCut+d.Counts.GraceCut, c.Overridden+d.Counts.Overridden
		if !d.DrainStarted.IsZero() {
			c.Drains++
		}
		causes[d.Cause] = c

		key := [2]string{d.Instance.Type, d.Instance.Zone}
		i := instances[key]
		i.Type, i.Zone, i.Departures = key[0], key[1], i.Departures+1
		for _, n := range d.Notices {
			if key := (notice{d.Node, n.Source, n.Seen.UnixMilli()}); !counted[key] {
				counted[key] = true
				i.add(n)
			}
		}
		instances[key] = i
	}
	t := Totals{slices.AppendSeq([]CauseTotal{}, maps.Values(causes)), slices.AppendSeq([]InstanceTotal{}, maps.Values(instances))}
	slices.SortFunc(t.ByCause, func(a, b CauseTotal) int { return cmp.Or(b.Departures-a.Departures, cmp.Compare(a.Cause, b.Cause)) })
	slices.SortFunc(t.ByInstance, func(a, b InstanceTotal) int {
		return cmp.Or(b.Departures-a.Departures, cmp.Compare(a.Type, b.Type), cmp.Compare(a.Zone, b.Zone))
	})
	return t
}

func (t *InstanceTotal) add(n history.Notice) {
	switch n.Source {
	case departure.Spot:
		t.Spot++
	case departure.Rebalance:
		t.Rebalance++
	}
}

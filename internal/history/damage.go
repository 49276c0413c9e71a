package history

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodesteward/nodesteward/internal/departure"
)

// Damage is what one workload suffered.
type Damage struct {
	Namespace string `json:"namespace"`
	Kind      string `json:"kind"`
	Name      string `json:"name"`
	// Short is for how long it lacked a pod, and Dark for how much of that it lacked all. Other faults at the time are not counted.
	Short Period `json:"short,omitzero"`
	Dark  Period `json:"dark,omitzero"`
	// JobFailure is the reason, if it is a Job that has failed for good.
	JobFailure string `json:"jobFailure,omitempty"`
	// Killed has the pods that got SIGKILL. Lost is set for a pod with no controller.
	Killed []string `json:"killed,omitempty"`
	Lost   bool     `json:"lost,omitempty"`
}

// Period is a length of time. Open is set if it went on for longer, to an end that was not seen.
type Period struct {
	For  departure.Duration `json:"for,omitzero"`
	Open bool               `json:"open,omitempty"`
}

// IsZero reports whether there was no such time.
func (p Period) IsZero() bool { return p == Period{} }

func (p Period) String() string {
	switch d := time.Duration(p.For); {
	case p.Open:
		return "until a time that was not seen"
	case d < time.Second:
		return "for under 1s"
	default:
		return "for " + d.Round(time.Second).String()
	}
}

// leavesGap reports whether the pod stopped serving before its replacement was ready. A Job's pods serve nobody.
func (p *Pod) leavesGap() bool {
	ready := p.Replacement.Ready
	needed := p.Replaceable() && !p.Unready && !p.Spare && p.Workload.Kind != "Job"
	return needed && !p.Left().IsZero() && (ready.IsZero() || ready.After(p.Left()))
}

// IsOf reports whether the pod belongs to the workload that suffered.
func (d Damage) IsOf(p *Pod) bool { return keyOf(p) == workloadKey{d.Kind, d.Namespace, d.Name} }

// DamageOf returns the workloads of these pods that came to harm, the worst first.
func DamageOf(pods []Pod) (all []Damage) {
	byWorkload := map[workloadKey][]*Pod{}
	for i := range pods {
		byWorkload[keyOf(&pods[i])] = append(byWorkload[keyOf(&pods[i])], &pods[i])
	}
	for key, pods := range byWorkload {
		if d := damageOf(key, pods); d.rank() > 0 {
			all = append(all, d)
		}
	}
	slices.SortFunc(all, func(a, b Damage) int {
		return cmp.Or(b.rank()-a.rank(), cmp.Compare(b.Dark.For, a.Dark.For), cmp.Compare(b.Short.For, a.Short.For),
			cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Kind, b.Kind))
	})
	return all
}

func damageOf(key workloadKey, pods []*Pod) Damage {
	d := Damage{Namespace: key.namespace, Kind: key.kind, Name: key.name}
	type change struct {
		at   time.Time
		down int
	}
	var changes []change
	var replicas int
	for _, p := range pods {
		d.JobFailure, d.Lost, replicas = cmp.Or(d.JobFailure, p.JobFailure), d.Lost || p.Lost(), max(replicas, p.Replicas)
		if p.Killed() {
			d.Killed = append(d.Killed, p.Name)
		}
		if p.leavesGap() {
			changes = append(changes, change{p.Left(), 1}, change{backAt(p, pods), -1})
		}
	}
	changes = slices.DeleteFunc(changes, func(c change) bool { return c.at.IsZero() })
	slices.SortFunc(changes, func(a, b change) int { return cmp.Or(a.at.Compare(b.at), a.down-b.down) })
	var down int
	for i, c := range changes {
		down += c.down
		extend := func(p *Period) {
			if p.Open = i == len(changes)-1; !p.Open {
				p.For += departure.Duration(changes[i+1].at.Sub(c.at))
			}
		}
		if down > 0 {
			extend(&d.Short)
		}
		if down >= replicas && replicas > 0 {
			extend(&d.Dark)
		}
	}
	return d
}

// backAt is when the pod's replacement was ready. Kubernetes gives only the second, so that is taken to be
// before another pod left within the same second. A budget would have kept that order.
func backAt(p *Pod, pods []*Pod) time.Time {
	back := p.Replacement.Ready
	for _, other := range pods {
		if left := other.Left(); left.After(p.Left()) && left.Before(back) && !left.Before(back.Truncate(time.Second)) {
			back = left
		}
	}
	return back
}

// rank is 0 for no damage, and 1 for a workload that was only short, as one is in any drain that cannot surge.
func (d Damage) rank() int {
	for i, happened := range []bool{!d.Dark.IsZero(), d.JobFailure != "", d.Lost, len(d.Killed) > 0, !d.Short.IsZero()} {
		if happened {
			return 5 - i
		}
	}
	return 0
}

// grave puts all but a shortfall in words.
func (d Damage) grave() (harms []string) {
	if !d.Dark.IsZero() {
		harms = append(harms, "had no ready pod "+d.Dark.String())
	}
	if d.JobFailure != "" {
		harms = append(harms, "failed for good: "+d.JobFailure)
	}
	if d.Lost {
		harms = append(harms, "is lost, since it had no controller")
	}
	if len(d.Killed) > 0 {
		harms = append(harms, fmt.Sprintf("had %s killed with exit code 137", some(d.Killed)))
	}
	return harms
}

func (d Damage) String() string {
	harms := d.grave()
	if d.Short != d.Dark {
		harms = append(harms, "was short of pods "+d.Short.String())
	}
	return fmt.Sprintf("%s %s/%s %s", d.Kind, d.Namespace, d.Name, strings.Join(harms, ", and "))
}

func some(names []string) string {
	const most = 3
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
}

// Harm counts a departure's Damage, so that a list of departures need not unpack their pods.
type Harm struct {
	// Dark and Short count workloads, and Short leaves the dark ones out.
	Dark       int `json:"dark,omitempty"`
	Short      int `json:"short,omitempty"`
	JobsFailed int `json:"jobsFailed,omitempty"`
	Lost       int `json:"lost,omitempty"`
	Killed     int `json:"killed,omitempty"`
}

// HarmOf adds the workloads' damage up.
func HarmOf(all []Damage) (h Harm) {
	for _, d := range all {
		h.Dark, h.Short = h.Dark+oneIf(!d.Dark.IsZero()), h.Short+oneIf(d.Dark.IsZero() && !d.Short.IsZero())
		h.JobsFailed, h.Lost, h.Killed = h.JobsFailed+oneIf(d.JobFailure != ""), h.Lost+oneIf(d.Lost), h.Killed+len(d.Killed)
	}
	return h
}

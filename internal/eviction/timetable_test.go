package eviction

import (
	"math/rand/v2"
	"testing"
	"time"
)

var start = time.Date(2031, 3, 4, 10, 0, 0, 0, time.UTC)

const s = time.Second

func TestTimetable(t *testing.T) {
	usual := Needs{Grace: 30 * s}
	for name, test := range map[string]struct {
		total                    time.Duration
		pod                      Needs
		others                   []Needs
		hold, force, gone, grace time.Duration
	}{
		"a usual pod":                        {120 * s, usual, nil, 70 * s, 70 * s, 100 * s, 30 * s},
		"volumes need 30 s more":             {120 * s, Needs{Grace: 30 * s, Volumes: true}, nil, 40 * s, 40 * s, 70 * s, 30 * s},
		"a later tier needs its grace":       {120 * s, usual, []Needs{{Tier: Daemon, Grace: 10 * s}}, 57 * s, 57 * s, 87 * s, 30 * s},
		"an earlier tier costs nothing":      {120 * s, Needs{Tier: Critical, Grace: 30 * s}, []Needs{usual}, 70 * s, 70 * s, 100 * s, 30 * s},
		"a long grace gets half of the time": {120 * s, Needs{Grace: time.Hour}, nil, 40 * s, 40 * s, 100 * s, 100 * s},
		"a wait never cuts a grace":          {120 * s, Needs{Grace: 90 * s}, nil, 10 * s, 40 * s, 100 * s, 90 * s},
		"the margin gives way to the grace":  {40 * s, usual, nil, 0, 10 * s, 30 * s, 30 * s},
		"with an hour, all of it is kept":    {time.Hour, Needs{Grace: 600 * s}, nil, 2980 * s, 2980 * s, 3580 * s, 600 * s},
		"the last second is still a grace":   {s / 2, usual, nil, 0, s / 8, 3 * s / 8, s},

		"30 s: no wait for balancers":    {30 * s, usual, nil, 0, 7500 * time.Millisecond, 22500 * time.Millisecond, 23 * s},
		"30 s: the margin is halved":     {30 * s, Needs{Grace: 5 * s}, nil, 0, 15 * s, 20 * s, 5 * s},
		"45 s: both margins shrink":      {45 * s, Needs{Grace: 5 * s, Volumes: true}, nil, 2500 * time.Millisecond, 2500 * time.Millisecond, 7500 * time.Millisecond, 5 * s},
		"9 s: a slow API is allowed for": {9 * s, Needs{Grace: s}, nil, 0, 3 * s, 4 * s, s},
	} {
		t.Run(name, func(t *testing.T) {
			timetable := NewTimetable(start, start.Add(test.total), append(test.others, test.pod))
			slot := timetable.Times(test.pod)
			got := [4]time.Duration{slot.HoldUntil.Sub(start), slot.ForceAt.Sub(start), slot.GoneBy.Sub(start), timetable.Grace(test.pod, start)}
			if want := [4]time.Duration{test.hold, test.force, test.gone, test.grace}; got != want {
				t.Errorf("hold, force, gone and grace are %v, want %v", got, want)
			}
		})
	}
}

func TestNoDeadlineOverridesNothingAndCutsNothing(t *testing.T) {
	pod := Needs{Grace: 3 * time.Hour, Volumes: true}
	timetable := NewTimetable(time.Time{}, time.Time{}, []Needs{pod})
	if slot, grace := timetable.Times(pod), timetable.Grace(pod, start); slot != (Times{}) || grace != pod.Grace {
		t.Errorf("got %+v and a grace of %s", slot, grace)
	}
}

func TestTimetableProperties(t *testing.T) {
	for seed := range uint64(20_000) {
		random := rand.New(rand.NewPCG(seed, 0))
		scale := []time.Duration{2 * s, 2 * time.Minute, 2 * time.Hour}
		total := 1 + time.Duration(random.Int64N(int64(scale[random.IntN(3)])))
		deadline := start.Add(total)
		pods := make([]Needs, 1+random.IntN(12))
		for i := range pods {
			grace := time.Duration(random.Int64N(int64(scale[random.IntN(3)]))).Truncate(s)
			pods[i] = Needs{Tier: Tier(random.IntN(int(tiers))), Grace: grace, Volumes: random.IntN(3) == 0}
		}

		timetable := NewTimetable(start, deadline, pods)
		for _, pod := range pods {
			slot := timetable.Times(pod)
			check := func(holds bool, property string) {
				t.Helper()
				if !holds {
					t.Fatalf("seed %d: %s: %+v gets %+v of %s, among %+v", seed, property, pod, slot, total, pods)
				}
			}
			check(slot.ForceAt.Before(deadline) || total < 2, "every pod is signalled before the deadline")
			check(!slot.HoldUntil.Before(start) && !slot.HoldUntil.After(slot.ForceAt) && !slot.ForceAt.After(slot.GoneBy), "the times are in order")
			check(total >= 35*s || slot.HoldUntil.Equal(start), "no pod waits for a balancer under a short notice")
			check(!slot.GoneBy.After(deadline), "every pod can be gone by the deadline")
			check(deadline.Sub(slot.ForceAt) <= mostNeeded(pod, pods, total), "no budget is overridden earlier than needed")

			for _, now := range []time.Time{start, slot.ForceAt, start.Add(time.Duration(random.Int64N(int64(total))))} {
				grace := timetable.Grace(pod, now)
				check(grace <= pod.Grace && (grace >= s || pod.Grace == 0), "a grace is never raised, and never cut to 0")
				check(grace == pod.Grace || now.Add(pod.Grace).After(slot.GoneBy), "a grace is cut only to fit")
				check(!now.Add(grace).After(deadline.Add(s)), "a grace ends by the deadline, to the second")
			}
		}
	}
}

// mostNeeded is the time before the deadline at which waiting longer for a budget would start to harm.
func mostNeeded(pod Needs, all []Needs, total time.Duration) time.Duration {
	reserve := func(p Needs) time.Duration { return min(max(p.Grace, s), total/2) }
	margins := min(20*s, total/3)
	if pod.Volumes {
		margins += min(30*s, total/2)
	}
	needed := max(margins+time.Microsecond, 5*s) + reserve(pod)
	for tier := pod.Tier + 1; tier < tiers; tier++ {
		var longest time.Duration
		for _, other := range all {
			if other.Tier == tier {
				longest = max(longest, reserve(other)+tierGap)
			}
		}
		needed += longest
	}
	return needed
}

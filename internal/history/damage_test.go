package history

import (
	"fmt"
	"testing"
	"time"

	"github.com/nodesteward/nodesteward/internal/departure"
)

func TestDamageOfAWorkload(t *testing.T) {
	start := time.Date(2027, 1, 4, 9, 0, 0, 0, time.UTC)
	// down is a pod that was evicted, and whose replacement was ready, after so many seconds. 0 means never.
	down := func(replicas, left, back int) Pod {
		p := Pod{
			Namespace: "shop", Name: "web-a", Workload: Workload{Kind: "Deployment", Name: "web"}, Selector: "hash=a",
			How: Evicted, Signalled: start.Add(time.Duration(left) * time.Second), Replicas: replicas,
		}
		if back > 0 {
			p.Replacement.Ready = start.Add(time.Duration(back) * time.Second)
		}
		return p
	}
	unready, killed := down(1, 1, 34), down(1, 20, 10)
	unready.Unready, killed.ExitCode = true, 137
	// A budget lets the second pod go once the first is back, which is known only to the second.
	first, second := down(2, 0, 10), down(2, 10, 31)
	first.Replacement.Ready, second.Signalled = first.Replacement.Ready.Add(999*time.Millisecond), second.Signalled.Add(time.Second/2)
	for want, pods := range map[string][]Pod{
		"[Deployment shop/web was short of pods for 31s]": {first, second},
		"[]": {down(1, 20, 10), unready},
		"[Deployment shop/web had no ready pod for 33s]":                               {down(1, 1, 34)},
		"[Deployment shop/web was short of pods for 20s]":                              {down(2, 0, 10), down(2, 10, 20)},
		"[Deployment shop/web had no ready pod for 5s, and was short of pods for 20s]": {down(2, 0, 10), down(2, 5, 20)},
		"[Deployment shop/web had no ready pod until a time that was not seen]":        {down(1, 0, 0)},
		"[Deployment shop/web was short of pods for 9s]":                               {down(0, 1, 10)},
		"[Deployment shop/web had web-a killed with exit code 137]":                    {killed},
		"[Pod shop/bare is lost, since it had no controller Deployment shop/web was short of pods for 1s]": {
			down(3, 1, 2), {Namespace: "shop", Name: "bare", How: Evicted},
		},
	} {
		if got := fmt.Sprint(DamageOf(pods)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestAnOlderRecordOfARolledNodeHasTheRequestAsItsCause(t *testing.T) {
	r := Record{
		Action: "retire", Cause: departure.ASG, Notices: []Notice{{Source: departure.Requested, Kind: "replace"}, {Source: departure.ASG}},
	}
	if r.correctCause(); r.Cause != departure.ASG {
		t.Errorf("a termination that came before the drain's end is put down to %s", r.Cause)
	}
	r.Steps = []Step{{departure.StepEvict, departure.StepResult{State: departure.Done}}}
	if r.correctCause(); r.Cause != departure.Requested || r.Action != "replace" {
		t.Errorf("got %s for %s", r.Action, r.Cause)
	}
}

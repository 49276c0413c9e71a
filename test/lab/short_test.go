package lab

import (
	"testing"
	"time"
)

func TestTimeShort(t *testing.T) {
	at := func(second int64) time.Time { return time.Unix(1000+second, 0) }
	old := func(signalled int64) PodRun { return PodRun{Started: at(-30), Signalled: at(signalled)} }
	ready := func(second int64) PodRun { return PodRun{Started: at(second)} }
	for name, c := range map[string]struct {
		replicas int
		runs     []PodRun
		want     time.Duration
	}{
		"replaced first":               {1, []PodRun{old(16), ready(15)}, 0},
		"evicted first":                {1, []PodRun{old(2), ready(17)}, 15 * time.Second},
		"never ready":                  {1, []PodRun{old(120), {}}, 30 * time.Second},
		"ready too late":               {1, []PodRun{old(120), ready(160)}, 30 * time.Second},
		"two missing count once":       {2, []PodRun{old(0), old(5), ready(15), ready(20)}, 20 * time.Second},
		"the time between is left out": {2, []PodRun{old(0), old(20), ready(15), ready(35)}, 30 * time.Second},
	} {
		if got := TimeShort(c.runs, c.replicas, at(0), at(150)); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

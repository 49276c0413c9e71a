package drain

import (
	"testing"
	"time"

	"github.com/nodesteward/nodesteward/internal/departure"
)

func TestTheHostHookGetsOnlyTimeThatThereIs(t *testing.T) {
	const s = time.Second
	since := time.Date(2031, 3, 4, 10, 0, 0, 0, time.UTC)
	for name, test := range map[string]struct{ notice, passed, want time.Duration }{
		"early in a long notice":      {120 * s, 10 * s, 30 * s},
		"late in a long notice":       {120 * s, 100 * s, 10 * s},
		"the margin shrinks for 30 s": {30 * s, 20 * s, 4500 * time.Millisecond},
		"the power is about to go":    {30 * s, 27 * s, 0},
		"the machine has outlived it": {30 * s, 40 * s, s},
	} {
		r := &run{
			runKey:            runKey{Plan: departure.Plan{Since: since, Deadline: since.Add(test.notice), Abrupt: true}},
			clock:             &clock{wall: func() time.Time { return since.Add(test.passed) }},
			store:             &store{state: departure.State{Record: &departure.Record{Progress: departure.Progress{Trying: since}}}},
			beforeStopTimeout: 30 * s,
		}
		if got := r.timeForBeforeStop(); got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}

package drain

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodesteward/nodesteward/internal/cloud"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/retry"
)

// hookRig sends heartbeats to a made-up group, under a fake clock.
type hookRig struct {
	cloud.Group
	reporter
	t     *testing.T
	store store
	sent  heartbeats

	answer   func(context.Context) (cloud.HookState, error)
	calls    int
	lastGood time.Time
}

func newHookRig(t *testing.T, timeout time.Duration) *hookRig {
	h := &hookRig{t: t, answer: hookIs(cloud.HookPending, nil)}
	h.store.state.Record = &departure.Record{
		Notices: []departure.Notice{{Source: departure.ASG, Seen: time.Now()}}, Hook: departure.Hook{Timeout: departure.Duration(timeout)},
	}
	return h
}

func hookIs(state cloud.HookState, err error) func(context.Context) (cloud.HookState, error) {
	return func(context.Context) (cloud.HookState, error) { return state, err }
}

var hookThrottled = hookIs(cloud.HookNotPending, errors.New("throttled"))

func (*hookRig) Event(string, string, string) {}

func (h *hookRig) Heartbeat(ctx context.Context) (cloud.HookState, error) {
	h.calls++
	state, err := h.answer(ctx)
	if err == nil {
		h.lastGood = time.Now()
	}
	return state, err
}

// run is one run of the drain, and returns the record that it leaves.
func (h *hookRig) run(d time.Duration) *departure.Record {
	ctx, cancel := context.WithTimeout(h.t.Context(), d)
	defer cancel()
	r := &run{clock: &clock{wall: time.Now}, store: &h.store, reporter: h, log: slog.New(slog.DiscardHandler), cancelled: ctx.Err}
	hookSteps{r, h, &h.sent}.sendHeartbeats(ctx)
	return r.record()
}

func TestHeartbeatsKeepTheirPaceWhateverTheAnswer(t *testing.T) {
	for timeout, interval := range map[time.Duration]time.Duration{
		0: 10 * time.Second, 30 * time.Second: 5 * time.Second, 5 * time.Minute: 30 * time.Second, 2 * time.Hour: time.Minute,
	} {
		for _, throttled := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				h, writes := newHookRig(t, timeout), 0
				if throttled {
					h.answer = hookThrottled
					writes = min(int(timeout), 1)
				}
				for range 200 {
					h.run(interval / 2) // a new plan sends no heartbeat of its own
				}
				if h.calls < 100 || h.calls > 126 || h.store.version != writes {
					t.Errorf("timeout %s, throttled %t: %d calls and %d writes in 100 intervals", timeout, throttled, h.calls, h.store.version)
				}
			})
		}
	}
}

func TestFailingHeartbeatsSetTheExpiryUntilOneWorks(t *testing.T) {
	const timeout = 5 * time.Minute
	for name, failure := range map[string]func(context.Context) (cloud.HookState, error){
		"throttled": hookThrottled,
		"denied":    hookIs(cloud.HookNotPending, retry.Permanent(errors.New("denied"))),
		"hanging": func(ctx context.Context) (cloud.HookState, error) {
			<-ctx.Done()
			return cloud.HookNotPending, ctx.Err()
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			h := newHookRig(t, timeout)
			h.run(20 * time.Minute)
			h.answer = failure
			expiry := h.run(2 * time.Minute).Hook.Expiry
			if !expiry.At.Equal(h.lastGood.Add(timeout)) || expiry.At.Sub(expiry.Since) < timeout*7/10 {
				t.Errorf("%s: the last good heartbeat was at %v, and the expiry is %+v", name, h.lastGood, expiry)
			}
			h.sent = heartbeats{}
			if after := h.run(2 * time.Minute).Hook.Expiry; after != expiry {
				t.Errorf("%s: a new agent moved the expiry from %+v to %+v", name, expiry, after)
			}
			h.answer = hookIs(cloud.HookPending, nil)
			if after := h.run(time.Minute).Hook.Expiry; !after.At.IsZero() {
				t.Errorf("%s: heartbeats work again, and the expiry is %+v", name, after)
			}
		})
	}
}

func TestSingleLostHeartbeatsChangeNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHookRig(t, 30*time.Second)
		h.answer = func(ctx context.Context) (cloud.HookState, error) {
			if h.calls%2 == 1 {
				return hookThrottled(ctx)
			}
			return cloud.HookPending, nil
		}
		if record := h.run(time.Hour); h.store.version > 0 {
			t.Errorf("the record became %+v", record)
		}
	})
}

func TestANewAgentDoesNotCountTheTimeoutFromAnOldNotice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHookRig(t, 5*time.Minute)
		h.run(20 * time.Minute)
		h.sent, h.answer = heartbeats{}, hookThrottled
		if waited := h.run(time.Minute).Hook.Expiry.At.Sub(h.lastGood); waited > 5*time.Minute || waited < 270*time.Second {
			t.Errorf("the expiry is %s after the last good heartbeat", waited)
		}
	})
}

func TestAHookThatStopsBeingPending(t *testing.T) {
	for name, c := range map[string]struct {
		before, after   cloud.HookState
		step            departure.Step
		leaves, expires bool
	}{
		"not reached yet":                  {before: cloud.HookNotPending, after: cloud.HookNotPending},
		"abandoned":                        {before: cloud.HookPending, after: cloud.HookReleased, expires: true},
		"abandoned before any heartbeat":   {before: cloud.HookNotPending, after: cloud.HookReleased, expires: true},
		"ended, but another hook holds on": {before: cloud.HookPending, after: cloud.HookNotPending, leaves: true},
		"completed by this agent":          {before: cloud.HookPending, after: cloud.HookReleased, step: departure.StepHook},
	} {
		synctest.Test(t, func(t *testing.T) {
			h := newHookRig(t, time.Minute)
			h.answer, h.store.state.Record.Progress.Step = hookIs(c.before, nil), c.step
			h.run(time.Minute)
			h.answer = hookIs(c.after, nil)
			record := h.run(7 * time.Second)
			if at := record.Hook.Expiry.At; record.Progress.Leaving.IsZero() == c.leaves || at.IsZero() == c.expires || at.After(time.Now()) {
				t.Errorf("%s: the record is %+v", name, record)
			}
		})
	}
}

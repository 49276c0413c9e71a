package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/retry"
	"github.com/nodesteward/nodesteward/internal/wake"
)

const probeTimeout = 20 * time.Second

// Probes are slow and spread out, because all nodes share one allowance of calls to the cloud.
var (
	probeWhileWorking = retry.Backoff{First: 30 * time.Minute, Max: 30 * time.Minute, Jitter: 1}
	probeUntilWorking = retry.Backoff{First: time.Second, Max: 5 * time.Minute, Jitter: 0.5}
	probeAfterFailing = retry.Backoff{First: 30 * time.Second, Max: 5 * time.Minute, Jitter: 0.5}
)

// checks knows which parts work. It is the one place that logs a part's failure and its recovery.
type checks struct {
	log     *slog.Logger
	changed wake.Signal

	mu      sync.Mutex
	results map[string]departure.Check
}

// errPending is the problem of a check that has not run yet.
var errPending = errors.New("starting")

func newChecks(log *slog.Logger) *checks {
	return &checks{log: log, results: map[string]departure.Check{}}
}

// expect announces a check, so that it is not taken for a pass before it has run.
func (c *checks) expect(name string) { c.set(name, errPending) }

// set notes a check's latest result, and reports whether it differs from the last.
// While a check keeps failing, only the first cause is logged.
func (c *checks) set(name string, err error) (changed bool) {
	result := departure.Check{Name: name, OK: err == nil}
	if err != nil {
		result.Problem = fmt.Sprintf("%.500s", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	old, known := c.results[name]
	if old == result {
		return false
	}
	c.results[name] = result
	c.changed.Fire()
	switch wasFailing := known && failing(old); {
	case failing(result) && !wasFailing:
		c.log.Error("a part of the agent does not work", "check", name, "error", result.Problem)
	case result.OK && wasFailing:
		c.log.Info("a part of the agent works again", "check", name)
	}
	return true
}

func (c *checks) passes(name string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.results[name].OK
}

func pending(check departure.Check) bool { return check.Problem == errPending.Error() }
func failing(check departure.Check) bool { return !check.OK && !pending(check) }

func (c *checks) list() []departure.Check {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.SortedFunc(maps.Values(c.results), func(a, b departure.Check) int { return strings.Compare(a.Name, b.Name) })
}

// probe checks a part at start-up, so that a fault shows on the day of the install, and from then
// on, because a permission can be corrected or taken away.
func (a *agent) probe(name string, try func(context.Context) error) {
	a.checks.expect(name)
	a.keepProbing(try, func(err error) { a.checks.set(name, err) })
}

func (a *agent) keepProbing(try func(context.Context) error, report func(error)) {
	a.loop(func(ctx context.Context) {
		working, failing := probeWhileWorking.Pauses(), probeUntilWorking.Pauses()
		for ctx.Err() == nil {
			limited, cancel := context.WithTimeout(ctx, probeTimeout)
			err := try(limited)
			cancel()
			if ctx.Err() == nil {
				report(err)
			}
			pause := failing
			if err == nil {
				pause, failing = working, probeAfterFailing.Pauses()
			}
			wake.Sleep(ctx, pause())
		}
	})
}

func (a *agent) watchAPI(ctx context.Context) {
	wake.OnChange(ctx, a.node.Changed, func() {
		err := a.node.Err()
		if errors.Is(err, kube.ErrNotRead) {
			return
		}
		// Having deleted the Node, the agent expects to lose it and then its token.
		if err != nil && a.node.Node() == nil {
			if record := a.drain.Status().Record; record != nil && record.ToUndo.Kubelet {
				err = nil
			}
		}
		a.checks.set(departure.CheckAPI, err)
	})
}

func (a *agent) watchRecord(ctx context.Context) {
	wake.OnChange(ctx, a.drain.Changed, func() { a.checks.set(departure.CheckRecord, a.drain.Status().Problem) })
}

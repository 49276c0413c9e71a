package agent

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/wake"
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
func (c *checks) set(name string, err error) (news bool) {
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

// vital checks are those without which a notice would be missed. The drain runs without the others.
func vital(check departure.Check) bool {
	return check.Name == departure.CheckAPI || check.Name == departure.CheckIMDS || check.Name == departure.CheckIdentity
}

package simulation

import (
	"slices"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// A case is one workload and one thing that is done to the cluster. The rules catch what goes too far, and the counts what stops too soon.
type clusterCase struct {
	app    appSpec
	adjust func(*cluster)
	do     func(*cluster)
	// down is how many machines go down, and moved how many of the app's first pods are gone in the end.
	down, moved int
}

func rolls(action departure.Action, options departure.Options) func(*cluster) {
	return func(c *cluster) { c.startRoll(action, options) }
}

// rollsFirst rolls only the first node, and requires that result.
func rollsFirst(action departure.Action, succeeds bool) func(*cluster) {
	return func(c *cluster) {
		r := c.startRoll(action, departure.Options{}, c.machines[0])
		c.soon(6*time.Minute, func() { c.require(r.ended && r.succeeded == succeeds, "the roll's success is %t", r.succeeded) })
	}
}

var (
	reboots   = rolls(departure.Reboot, departure.Options{})
	replaces  = rolls(departure.Replace, departure.Options{})
	sentinels = func(c *cluster) { c.wantReboots(9 * time.Minute) }
)

func drainsFirst(nodes int) func(*cluster) {
	return func(c *cluster) {
		for _, m := range c.machines[:nodes] {
			c.drain(m, 4*time.Minute)
		}
	}
}

func twice(first func(*cluster)) func(*cluster) {
	return func(c *cluster) {
		first(c)
		c.soon(5*time.Minute, func() { first(c) })
	}
}

func healthy(c *cluster)    { c.Healthy = true }
func full(c *cluster)       { c.Spare = 0 }
func patient(c *cluster)    { c.SurgeTimeout = 3 * time.Minute }
func oneAtATime(c *cluster) { c.Limit = 1 }

func badDaemon(c *cluster) { c.Limit, c.apps[0].Spoiled = 1, onFreshNodes }

func spec(kind string, change func(*appSpec), on ...int) appSpec {
	s := appSpec{Name: "app", Kind: kind, Replicas: len(on), On: on, MaxSurge: 1, StopsIn: 2 * time.Second}
	if change != nil {
		change(&s)
	}
	return s
}

func set(change func(*appSpec), on ...int) appSpec { return spec(workload.StatefulSet, change, on...) }
func web(change func(*appSpec), on ...int) appSpec { return spec(workload.Deployment, change, on...) }

func crashes(s *appSpec)        { s.Spoiled = newPods }
func neverReady(s *appSpec)     { s.Spoiled, s.Silent = newPods, true }
func oneMayBeDown(s *appSpec)   { s.MaxUnavailable = 1 }
func twoMayBeDown(s *appSpec)   { s.MaxUnavailable = 2 }
func apart(s *appSpec)          { s.Apart = true }
func inOneZone(s *appSpec)      { s.Zone = "zone-0" }
func onLocalDisks(s *appSpec)   { s.Volume = local }
func probesWholeSet(s *appSpec) { s.Probe = wholeSet }
func diesOnNewBoots(s *appSpec) { s.Volume, s.Spoiled = local, onFreshNodes }
func settles(s *appSpec)        { s.MinReady = 20 * time.Second }

func both(a, b func(*appSpec)) func(*appSpec) { return func(s *appSpec) { a(s); b(s) } }

// refuse fails the agents' calls that match.
func (c *cluster) refuse(match func(m *machine, to part, verb string) bool) {
	c.intercept = func(m *machine, to part, verb string) error {
		if match(m, to, verb) {
			return apierrors.NewInternalError(errFault)
		}
		return nil
	}
}

// delay is a slow webhook.
func (c *cluster) delay(slow string, d time.Duration) {
	c.intercept = func(_ *machine, _ part, verb string) error {
		if verb == slow {
			return c.hang(c.ctx, d)
		}
		return nil
	}
}

func runCases(t *testing.T, cases map[string]clusterCase) {
	for name, test := range cases {
		t.Run(name, func(t *testing.T) {
			var first []*process
			c := clusterScenario(t, func(c *cluster) {
				a := c.addApp(test.app)
				if test.adjust != nil {
					test.adjust(c)
				}
				c.at(0, func() {
					for _, p := range c.podsOf(a) {
						first = append(first, c.processes[p.UID])
					}
					test.do(c)
				})
			})
			down := len(slices.DeleteFunc(c.outings, func(o *outing) bool { return o.down.IsZero() }))
			moved := len(slices.DeleteFunc(first, func(p *process) bool { return p.goneAt.IsZero() }))
			if !t.Failed() && (down != test.down || moved != test.moved) {
				t.Errorf("%d machines went down and %d pods moved, want %d and %d\n%s", down, moved, test.down, test.moved, c.lately())
			}
		})
	}
}

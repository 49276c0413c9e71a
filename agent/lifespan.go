package agent

import (
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Placeholder, to be replaced whole. At hand: a.node, a.machine.instance() and a.machine.changed,
// a.group, a.registry, a.checks, a.event, a.probe, a.loop, a.DryRun (the node client then writes nothing; AWS calls are yours
// to hold back). a.drain is set after setUpLifespan and before any loop runs: Status() has the record and all
// announced notices (maintenance), Changed() wakes, Describe sets Born. Always call
// a.drain.Observe(departure.Expiry, ...) once the age is known, with a notice whose At is the expiry (ID: its Unix time)
// once that has come and --on-expiry is not ignore, else with an empty reading.

type lifespanConfig struct{}

type lifespanKeeper struct{}

// lifespanStatus is the "lifespan" of /v1/status.
type lifespanStatus struct{}

func (a *agent) setUpLifespan() (*lifespanKeeper, error) { return &lifespanKeeper{}, nil }

func (*lifespanKeeper) Promised(*corev1.Pod) time.Time { return time.Time{} }
func (*lifespanKeeper) Pinned(*corev1.Node) bool       { return false }
func (*lifespanKeeper) status() *lifespanStatus        { return nil }

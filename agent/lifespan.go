package agent

import (
	"context"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/lifespan"
	"github.com/nodesteward/nodesteward/internal/lifespan/keeper"
)

// lifespanKeeper tells the drain and /v1/status what the keeper knows.
type lifespanKeeper struct{ *keeper.Keeper }

// lifespanStatus is the "lifespan" of /v1/status.
type lifespanStatus struct {
	Mode           lifespan.Mode      `json:"mode"`
	HeldBackBy     []string           `json:"heldBackBy,omitempty"`
	Born           time.Time          `json:"born"`
	Expires        time.Time          `json:"expires"`
	Ends           time.Time          `json:"ends"`
	RemainingDays  lifespan.Days      `json:"remainingDays"`
	ProtectedUntil time.Time          `json:"protectedUntil,omitzero"`
	Promises       []lifespan.Promise `json:"promises"`
}

func (a *agent) setUpLifespan() (*lifespanKeeper, error) {
	host := keeper.Host{
		Node:  a.node,
		Facts: a.lifespanFacts,
		Check: func(name string, err error) { a.checks.set(name, err) },
		Warn:  func(reason, message string) { a.event(corev1.EventTypeWarning, reason, message) },
		Log:   a.Log,
	}
	if a.DryRun == nil && a.MetadataURL != "" {
		host.Group = a.cloud.Group
	}
	k := keeper.New(a.Lifespan, host)
	a.loop(k.Run, func(ctx context.Context) { k.Follow(ctx, a.observeAge) })
	return &lifespanKeeper{k}, a.registry.Register(k)
}

// knowsMachine reports whether the metadata has been read, and is about this Node's instance.
func (a *agent) knowsMachine() bool {
	return a.MetadataURL == "" || a.checks.passes(departure.CheckIdentity)
}

func (a *agent) lifespanFacts() (facts keeper.Facts) {
	if a.knowsMachine() {
		machine := a.cloud.Machine.Describe()
		facts.InstanceID, facts.Launched = machine.ID, machine.Launched
		facts.StopsKnown = a.MetadataURL == "" || a.checks.passes(departure.CheckIMDS)
	}
	status := a.drain.Status()
	facts.Departure = status.Record
	for _, notice := range status.Announced {
		if notice.Source == departure.Maintenance && notice.Impact != departure.Suspends {
			facts.Stops = lifespan.Earliest(facts.Stops, notice.At)
		}
	}
	return facts
}

// observeAge is the source of expiry notices.
func (a *agent) observeAge(view keeper.View) {
	a.drain.Describe(func(m *departure.Machine) { m.Born = lifespan.Earliest(m.Born, view.State.Born) })
	// Until the machine is known, the node may be older than it seems.
	reading := departure.Reading{Partial: a.MetadataURL != "" && view.Facts.InstanceID == ""}
	if expires := view.State.Expires(); a.Policy.OnExpiry != departure.Ignore && !expires.After(time.Now()) {
		reading = departure.Only(departure.Notice{Source: departure.Expiry, ID: strconv.FormatInt(expires.Unix(), 10), At: expires})
	}
	a.drain.Observe(departure.Expiry, reading)
}

// Promised returns the time until which a pod was promised its node, or zero.
func (k *lifespanKeeper) Promised(pod *corev1.Pod) time.Time {
	view, known := k.View()
	if !known {
		return time.Time{}
	}
	promise, _ := view.State.Promise(pod)
	return promise.Until
}

func (k *lifespanKeeper) status() *lifespanStatus {
	view, known := k.View()
	if !known {
		return nil
	}
	state := view.State
	return &lifespanStatus{
		Mode: state.Mode, HeldBackBy: state.HeldBackBy, Born: state.Born, Expires: state.Expires(), Ends: state.Ends,
		RemainingDays: view.Remaining, ProtectedUntil: view.ProtectedUntil(), Promises: append([]lifespan.Promise{}, view.Promises...),
	}
}

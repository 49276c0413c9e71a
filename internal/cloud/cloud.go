// Package cloud is what the agent needs of a cloud, in the product's own terms. Each cloud has a package below it.
package cloud

import (
	"context"
	"slices"
	"time"

	"github.com/nodesteward/nodesteward/internal/departure"
)

// Provider is one cloud, as seen from one machine.
type Provider struct {
	Machine *Machine
	// Terms says what a notice means, going by its source and kind.
	Terms func(departure.Notice) departure.Terms
	// ShutdownLimit is how long the cloud lets a shutdown take before it cuts the power. Zero means no limit.
	ShutdownLimit time.Duration
	// SpotNotice is the warning that the cloud promises a spot machine.
	SpotNotice time.Duration
	// Group is nil on a cloud whose groups the agent does not call.
	Group Group
	// Launcher is nil on a cloud whose groups cannot start a machine on demand.
	Launcher Launcher
	// Balancers is nil unless the settings name some.
	Balancers Balancers
	// Watch, if set, is a loop that asks the cloud's API for what the metadata does not show.
	Watch func(context.Context)
	// Approve, if set, lets the cloud carry out a notice before its time. See Approver.
	Approve func(context.Context, departure.Notice) error
}

// The purchase options that every cloud has.
const (
	Spot     = "spot"
	OnDemand = "on-demand"
)

// Metadata is a cloud's metadata service. Its errors are ReadErrors.
type Metadata interface {
	Identity(ctx context.Context) (Identity, error)
	// Details is apart from Identity, so that a failure to read them keeps no notice waiting.
	Details(ctx context.Context) (Details, error)
	// InstanceID returns the instance that a Node's providerID names, or "" if it names none on this cloud.
	// It is compared with the identity's Path, or with its ID if it has no Path.
	InstanceID(providerID string) string
	Sources() []Source
}

// Identity says which machine this is.
type Identity struct {
	ID, Type, Account, Region, Zone, PrivateIP string
	// Path is set on a cloud whose providerIDs hold a name. A later machine may get the same Path, but never the same ID.
	Path string
	// Launched is zero on a cloud that does not tell.
	Launched time.Time
}

// Details are for labels and notifications only.
type Details struct {
	PurchaseOption, LocalHostname, PublicHostname, PublicIP string
}

// Source is one item of the metadata that can hold notices.
type Source struct {
	// Names lists the sources that its notices can have. Several items may share a name.
	Names []departure.Source
	// Interval is the least time from the start of one read to the next. Pause is added after a failure.
	Interval, Pause time.Duration
	// Read returns notices beside an error if it could read only some. It may wait for a change.
	Read func(context.Context) (departure.Reading, error)
}

// ReadError is a failure to read the metadata.
type ReadError struct {
	// Cause is one of a few words, fit for a metric's label.
	Cause string
	Err   error
}

func (e ReadError) Error() string { return e.Err.Error() }
func (e ReadError) Unwrap() error { return e.Err }

// Group is the autoscaling group that the machine belongs to.
type Group interface {
	Name(ctx context.Context) (string, error)
	// Probe finds out whether the lifecycle hook exists and, unless readOnly, whether the agent may hold it.
	// Beside an error, it returns what it knew before.
	Probe(ctx context.Context, readOnly bool) (departure.Hook, error)
	// Heartbeat restarts the hook's timer, if the hook is holding the machine.
	Heartbeat(ctx context.Context) (HookState, error)
	// Complete lets the machine go. It is not done if the machine has yet to reach the hook.
	Complete(ctx context.Context) (done bool, err error)
	// Prefetch gets credentials that last until the given time.
	Prefetch(ctx context.Context, until time.Time) error
	Replace(ctx context.Context) error
	Protected(ctx context.Context) (bool, error)
	Protect(ctx context.Context, on bool) error
}

// Launcher lets a group start a machine's replacement before the machine goes.
type Launcher interface {
	// CanLaunch returns a CannotLaunch if the group or the agent's rights rule that out.
	CanLaunch(ctx context.Context) error
	// Launch returns the ID of a new machine in this one's zone, or a CannotLaunch. The same token gives the same machine.
	Launch(ctx context.Context, token string) (id string, err error)
	Size(ctx context.Context) (Size, error)
	// Remove ends a machine that was launched, and Leave ends this one. Both shrink the group by it, if the launch has grown that.
	Remove(ctx context.Context, id string) error
	Leave(ctx context.Context) error
}

// Size is how many machines a group wants, and which it has.
type Size struct {
	Group   string
	Desired int
	// Instances leaves out those on their way out. Own is this machine, whether or not it is among them.
	Instances []string
	Own       string
}

// Has reports whether a machine is in the group, and not on its way out.
func (s Size) Has(id string) bool { return slices.Contains(s.Instances, id) }

// CannotLaunch says why a replacement has to end the old machine first.
type CannotLaunch string

func (c CannotLaunch) Error() string { return string(c) }

// HookState is what a heartbeat finds.
type HookState int

// The states of a lifecycle hook.
const (
	HookNotPending HookState = iota // the machine has yet to reach the hook, or something else holds it now
	HookPending                     // the hook holds the machine
	HookReleased                    // nothing holds the machine any more
)

// Balancers are the load balancers that the agent leaves through the cloud's API.
type Balancers interface {
	// Find returns the machine's targets that are registered and not draining.
	Find(ctx context.Context) ([]departure.Target, error)
	Deregister(ctx context.Context, targets []departure.Target) error
	Register(ctx context.Context, targets []departure.Target) error
	Draining(ctx context.Context, targets []departure.Target) (bool, error)
}

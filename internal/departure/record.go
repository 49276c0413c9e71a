package departure

import (
	"maps"
	"slices"
	"strings"
	"time"
)

// Record is a departure in force. It lives on the Node, so that a new agent can go on with it.
type Record struct {
	Versioned
	Plan
	Started time.Time `json:"started"`
	// NodeUID is the Node that the progress was made on. A restarted kubelet registers a new one.
	NodeUID string   `json:"nodeUID,omitempty"`
	BootID  string   `json:"bootID,omitempty"`
	Notices []Notice `json:"notices,omitempty"`
	// InstanceID is the machine that the notices are about, once it is known.
	InstanceID string `json:"instanceID,omitempty"`
	// Hook is kept so that a new agent has the same deadline before the cloud has answered it.
	Hook     Hook     `json:"hook,omitzero"`
	Progress Progress `json:"progress,omitzero"`
	OwnMarks OwnMarks `json:"owns,omitzero"`
	ToUndo   ToUndo   `json:"owes,omitzero"`
}

// Plan is what the notices in force add up to.
type Plan struct {
	Action Action `json:"action"`
	Cause  Source `json:"cause,omitempty"`
	// Request is the ID of the request that the departure serves, if any.
	Request string `json:"request,omitempty"`
	// Deadline is hard: pods are signalled before it, whatever their budgets say. Zero means none.
	Deadline time.Time `json:"deadline,omitzero"`
	// Since is when the deadline came into force. Shares of "the time there is" count from here.
	Since time.Time `json:"since,omitzero"`
	// StaysUntil is how long a machine with no deadline is known to stay. Pods wait for their replacements until then.
	StaysUntil time.Time `json:"staysUntil,omitzero"`
	// RestartAt is when a retired node whose machine still runs goes back into service.
	RestartAt time.Time `json:"reviveAt,omitzero"`
	// Voluntary departures are those of a machine that could stay.
	Voluntary      bool `json:"voluntary,omitempty"`
	IgnorePromises bool `json:"ignorePromises,omitempty"`
	NoSurge        bool `json:"noSurge,omitempty"`
	NeedsSlot      bool `json:"needsSlot,omitempty"`
	// Cordon is set if the node must take no new pods even while its drain waits.
	Cordon bool `json:"cordon,omitempty"`
	// Terminating is set if the autoscaling group is taking the instance out of service.
	Terminating bool `json:"terminating,omitempty"`
	// TargetState is where the group is taking it. Each state has its own turn at the lifecycle hook.
	TargetState string `json:"targetState,omitempty"`
	// Abrupt is set if the machine ends too soon for a balancer to finish draining.
	Abrupt bool `json:"abrupt,omitempty"`
	// WindowClosed is set while the departure waits for the maintenance window.
	WindowClosed bool `json:"closed,omitempty"`
	// Limited says why the action is weaker than a notice asked for.
	Limited string `json:"limited,omitempty"`
	Options
	// Rebooted is set from the new boot that a reboot waits for until the Node is Ready.
	Rebooted bool `json:"rebooted,omitempty"`
}

// Automatic reports whether nobody but the agent wants this departure.
func (p Plan) Automatic() bool { return p.Voluntary && p.Request == "" }

// MayGiveUp reports whether the drain is one that is undone if it cannot finish.
func (p Plan) MayGiveUp() bool { return p.Voluntary && p.Deadline.IsZero() }

// InRoll reports whether the departure is one of a roll, whose ID is Request.
func (p Plan) InRoll() bool { return p.RollLimit > 0 }

// Progress is how far a drain has come.
type Progress struct {
	Waiting Wait `json:"waiting,omitempty"`
	// Trying is when the clock of --drain-timeout started.
	Trying time.Time `json:"trying,omitzero"`
	// GiveUpAt is when that time is over, for a drain that is undone if it cannot finish.
	GiveUpAt time.Time `json:"giveUpAt,omitzero"`
	// Leaving is when the agent decided to mark the Node, and Marked is when the API server took that write.
	Leaving time.Time `json:"leaving,omitzero"`
	Marked  time.Time `json:"marked,omitzero"`
	// Advanced is when a pod was last signalled or seen to go.
	Advanced time.Time `json:"advanced,omitzero"`
	// Step is the one under way.
	Step  Step                `json:"step,omitempty"`
	Steps map[Step]StepResult `json:"steps,omitempty"`
	// Changes goes from a decision to the drain, which removes the results that it outdates before anything is stored.
	Changes Change `json:"changes,omitempty"`

	PodsLeft   int `json:"podsLeft,omitempty"`
	Evicted    int `json:"evicted,omitempty"`
	Overridden int `json:"overridden,omitempty"`
	// Blockers holds the first MaxBlockers of the pods that are held, and by what.
	Blockers []Blocker `json:"blockers,omitempty"`
	// Surges says, for the first MaxBlockers pods, what their replacement is doing or why there is none.
	Surges []Blocker `json:"surges,omitempty"`
	// HadVolumes is set once a pod with a volume claim has been among those to evict.
	HadVolumes bool `json:"hadVolumes,omitempty"`
	// HadJobs is set if the drain waits for a Job. That wait is added to --drain-timeout.
	HadJobs bool `json:"hadJobs,omitempty"`
	// Workloads are those that must be back before the next node starts.
	Workloads []Workload `json:"workloads,omitempty"`
	// CarriedSince is when an earlier drain began, if that noted them.
	CarriedSince time.Time `json:"carriedSince,omitzero"`
	// Rebooting is set before the host is asked to reboot. It holds the kernel's boot ID.
	Rebooting string `json:"rebooting,omitempty"`
	// StoppedDaemons holds the UIDs of DaemonSets whose pod was signalled. Their next pod is left alone.
	StoppedDaemons []string `json:"stoppedDaemons,omitempty"`

	// Announced and Reported say which notifications have been sent.
	Announced bool    `json:"announced,omitempty"`
	Reported  Outcome `json:"reported,omitempty"`

	Outcome Outcome `json:"outcome,omitempty"`
	Reason  string  `json:"reason,omitempty"`
	// Finished is set when no step is left, the wait for slow balancers included.
	Finished time.Time `json:"finished,omitzero"`
}

// Workload is a controller that had pods on the node, of any kind. A DaemonSet is listed if its pod was ready.
type Workload struct {
	// APIVersion is left out for apps/v1.
	APIVersion string `json:"apiVersion,omitempty"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace"`
	Name       string `json:"name"`
	// UID is set only for a kind that cannot be read by its name.
	UID string `json:"uid,omitempty"`
	// Ready is how many available pods it had before the drain.
	Ready int `json:"ready"`
	// Pods is how many of its pods were on the node, and Pinned how many of those fit no other node.
	Pods   int `json:"pods,omitempty"`
	Pinned int `json:"pinned,omitempty"`
	// AllowDowntime is set if those pods were annotated so.
	AllowDowntime bool `json:"allowDowntime,omitempty"`
}

// Carried is what a node had on it when its drain began.
type Carried struct {
	Since     time.Time  `json:"since,omitzero"`
	Workloads []Workload `json:"workloads,omitempty"`
}

// Carried returns what the drain has noted.
func (p *Progress) Carried() Carried {
	return Carried{Earliest(p.CarriedSince, p.Leaving), slices.Clone(p.Workloads)}
}

// Failure is a replacement or a reboot that was given up after the node had begun to drain.
type Failure struct {
	Reason string `json:"reason"`
	Carried
}

// Wait says why a drain has not started, or why a drained node is not replaced or rebooted yet.
type Wait string

// The reasons to wait.
const (
	ForSlot   Wait = "slot"
	ForWindow Wait = "window"
	Blocked   Wait = "blocked"
	ForPause  Wait = "pause"
	// ForHalt is an automatic drain's wait for an earlier node of its group to recover.
	ForHalt Wait = "halt"
	// ForNewNode is a replacement's wait for the machine that it has launched to take pods.
	ForNewNode Wait = "new-node"
	// ForWorkloads is a drained node's wait for the workloads that left it to be ready elsewhere.
	ForWorkloads Wait = "workloads"
)

// Step is one part of a drain.
type Step string

// The steps whose results are stored. Package drain has their order.
const (
	StepLaunch     Step = "launch"
	StepMark       Step = "mark"
	StepWorkloads  Step = "note-workloads"
	StepBalancers  Step = "leave-balancers"
	StepEvict      Step = "evict"
	StepVolumes    Step = "detach-volumes"
	StepBeforeStop Step = "host-hook"
	StepLinger     Step = "linger"
	StepReplace    Step = "replace"
	StepReboot     Step = "reboot"
	StepKubelet    Step = "stop-kubelet"
	StepDelete     Step = "delete-node"
	StepHook       Step = "complete-hook"
)

// StepResult is how a step ended.
type StepResult struct {
	State  StepState `json:"state"`
	At     time.Time `json:"at"`
	Reason string    `json:"reason,omitempty"`
}

// StepState is done, skipped or failed.
type StepState string

// The ways a step ends.
const (
	Done    StepState = "done"
	Skipped StepState = "skipped"
	Failed  StepState = "failed"
)

// Outcome is how a drain ended.
type Outcome string

// The outcomes.
const (
	Drained    Outcome = "drained"    // the pods are gone and their volumes detached
	Incomplete Outcome = "incomplete" // the deadline came first
	GaveUp     Outcome = "gave-up"    // a voluntary drain could not finish, and was undone
	Cancelled  Outcome = "cancelled"  // its notice was withdrawn before it finished
	Refused    Outcome = "refused"    // a request that this node does not accept
)

// Outcomes lists every outcome.
func Outcomes() []Outcome { return []Outcome{Drained, Incomplete, GaveUp, Cancelled, Refused} }

// MaxBlockers keeps the record small: every watcher of Nodes receives each write.
const MaxBlockers = 10

// Blocker is a pod that stays, and why.
type Blocker struct {
	Pod    string `json:"pod"` // namespace/name
	Reason string `json:"reason"`
}

func (b Blocker) String() string { return b.Pod + ": " + b.Reason }

// SortBlockers sorts by pod.
func SortBlockers(blockers []Blocker) {
	slices.SortFunc(blockers, func(a, b Blocker) int { return strings.Compare(a.Pod, b.Pod) })
}

// SetBlockers keeps the first MaxBlockers.
func (p *Progress) SetBlockers(blockers []Blocker) {
	p.Blockers = slices.Clone(blockers[:min(len(blockers), MaxBlockers)])
}

// OwnMarks says which of the marks that an admin might also set were set by the agent.
type OwnMarks struct {
	Cordon    bool `json:"cordon,omitempty"`
	Exclusion bool `json:"exclusion,omitempty"`
	// ExclusionWas is the value, such as "false", that the exclusion label had before.
	ExclusionWas string `json:"exclusionWas,omitempty"`
}

// ToUndo is what must be undone away from the Node. Each entry is stored before the call that it undoes.
type ToUndo struct {
	Targets []Target `json:"targets,omitempty"`
	Kubelet bool     `json:"kubelet,omitempty"`
	Slot    bool     `json:"slot,omitempty"`
	// Surge is set if pods may have been taken from their ReplicaSets. Each such pod has a mark.
	Surge bool `json:"surge,omitempty"`
	// Halt is the ID of a roll that failed here. It must be halted before the slot is given back.
	Halt string `json:"halt,omitempty"`
	// Failure is set until the fleet has been told of it. It is never changed in place.
	Failure *Failure `json:"failure,omitempty"`
	// Launch is set until the machine that was launched has taken this one's place, or has been removed.
	Launch Launch `json:"launch,omitzero"`
}

// Launch is a machine that is started before the one that it replaces is drained.
type Launch struct {
	// For is the start of the departure that wants it.
	For time.Time `json:"for"`
	// Token makes a repeated call launch nothing more. At is when it was chosen.
	Token string    `json:"token"`
	At    time.Time `json:"at"`
	// Instance is known once the cloud has answered, and Node once the machine has joined.
	Instance string `json:"instance,omitempty"`
	Node     string `json:"node,omitempty"`
	// Group is the cloud's name for the group, and Before is what that was like without this launch or any other.
	Group  string    `json:"group,omitempty"`
	Before GroupSize `json:"before,omitzero"`
}

// GroupSize is a group's desired capacity, and its instances.
type GroupSize struct {
	Desired int `json:"desired"`
	// Instances has only the end of each ID, with spaces between them, because there may be thousands.
	Instances string `json:"instances"`
}

// IsZero reports whether there is none.
func (l Launch) IsZero() bool { return l.Token == "" }

// Nothing reports whether all is undone.
func (u ToUndo) Nothing() bool {
	return len(u.Targets) == 0 && !u.Kubelet && !u.Slot && !u.Surge && u.Halt == "" && u.Failure == nil && u.Launch.IsZero()
}

// AddTargets adds those that are not yet listed.
func (u *ToUndo) AddTargets(targets []Target) {
	for _, target := range targets {
		if !slices.Contains(u.Targets, target) {
			u.Targets = append(u.Targets, target)
		}
	}
}

// Target is one registration of this node in a load balancer, exactly as the cloud described it.
type Target struct {
	Kind     string `json:"kind"`     // "target-group" or "classic"
	Balancer string `json:"balancer"` // ARN or name
	ID       string `json:"id"`
	Port     int32  `json:"port,omitempty"`
	Zone     string `json:"zone,omitempty"`
	ServerID string `json:"serverID,omitempty"` // of a QUIC target
}

// IsLeaving reports whether the node should be out of its load balancers. A nil record is a node in service.
func (r *Record) IsLeaving() bool {
	return r != nil && r.Action >= Drain && !r.Progress.Leaving.IsZero()
}

// HasLaunched reports whether this departure has asked for a new machine, which has yet to take the node's place.
func (r *Record) HasLaunched() bool {
	return r != nil && r.Action >= Drain && !r.ToUndo.Launch.IsZero() && r.ToUndo.Launch.For.Equal(r.Started)
}

// HasBegun reports whether the drain is past its queue.
func (r *Record) HasBegun() bool { return r.IsLeaving() || r.HasLaunched() }

// Irreversible reports whether the group has agreed to replace the machine, or the host has been asked to reboot.
func (r *Record) Irreversible() bool {
	return r != nil && (r.Progress.Steps[StepReplace].State == Done || r.Progress.Rebooting != "")
}

// Holds reports whether a notice with this source and ID is in force.
func (r *Record) Holds(source Source, id string) bool {
	return r != nil && slices.ContainsFunc(r.Notices, func(n Notice) bool { return n.Source == source && n.ID == id })
}

// Clone returns a deep copy.
func (r *Record) Clone() *Record {
	if r == nil {
		return nil
	}
	c := *r
	c.Notices = slices.Clone(r.Notices)
	c.Progress.Steps = maps.Clone(r.Progress.Steps)
	c.Progress.Blockers = slices.Clone(r.Progress.Blockers)
	c.Progress.Surges = slices.Clone(r.Progress.Surges)
	c.Progress.Workloads = slices.Clone(r.Progress.Workloads)
	c.Progress.StoppedDaemons = slices.Clone(r.Progress.StoppedDaemons)
	c.ToUndo.Targets = slices.Clone(r.ToUndo.Targets)
	return &c
}

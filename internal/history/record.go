// Package history keeps a record of every departure in a Lease, where it outlasts the Node, the agent and the Events.
package history

import (
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/node"
)

// Record is what happened in one departure. Fields may be added within a format version.
type Record struct {
	departure.Versioned
	Node     string             `json:"node"`
	Instance departure.Instance `json:"instance,omitzero"`

	// Action is text, so that a later release's actions open too.
	Action   string           `json:"action"`
	Cause    departure.Source `json:"cause"`
	Deadline time.Time        `json:"deadline,omitzero"`
	// AskedBy is the user who asked for the drain, and Roll the ID of their roll, if it was one.
	AskedBy string `json:"askedBy,omitempty"`
	Roll    string `json:"roll,omitempty"`
	// Notices holds each notice that was in force at some time, withdrawn or not.
	Notices []Notice `json:"notices,omitempty"`

	// Started is when the departure came into force. With Node, it identifies the record.
	Started time.Time `json:"started"`
	// DrainStarted is zero if the node was only marked or cordoned, or if its drain never had its turn.
	DrainStarted time.Time         `json:"drainStarted,omitzero"`
	Steps        []Step            `json:"steps,omitempty"`
	Outcome      departure.Outcome `json:"outcome,omitempty"`
	Reason       string            `json:"reason,omitempty"`
	// NodeDeleted is when the agent saw its Node gone, whoever deleted it.
	NodeDeleted time.Time `json:"nodeDeleted,omitzero"`
	// Finished is when the drain took its last step, and Ended is when the departure stopped being in force.
	Finished time.Time `json:"finished,omitzero"`
	Ended    time.Time `json:"ended,omitzero"`
	// Next is the cause of the departure that took over at that time, if one did.
	Next departure.Source `json:"next,omitempty"`
	// Updated is when the record was last written.
	Updated time.Time `json:"updated"`

	Counts Counts `json:"counts,omitzero"`
	Harm   Harm   `json:"harm,omitzero"`
	Pods   []Pod  `json:"pods,omitempty"`
}

// Unfinished reports whether the record stops in the middle of a drain. It has an end but no outcome
// if the departure was over by the time that an agent ran again.
func (r *Record) Unfinished() bool {
	return !r.DrainStarted.IsZero() && r.Finished.IsZero() && (r.Ended.IsZero() || r.Outcome == "")
}

// Notice is what a source said.
type Notice struct {
	Source departure.Source `json:"source"`
	ID     string           `json:"id,omitempty"`
	Kind   string           `json:"kind,omitempty"`
	Detail string           `json:"detail,omitempty"`
	// Seen is when the agent first saw it, and At is the time that the source names, if any.
	Seen time.Time `json:"seen"`
	At   time.Time `json:"at,omitzero"`
}

// IsInterruption reports whether the notice says that the cloud is short of this instance type in this zone.
func (n Notice) IsInterruption() bool {
	return n.Source == departure.Spot || n.Source == departure.Rebalance
}

// Step is how one step of the drain ended.
type Step struct {
	Name departure.Step `json:"name"`
	departure.StepResult
}

// Counts covers all of the drain's pods, those that the record does not name included.
type Counts struct {
	Pods           int `json:"pods,omitempty"`
	Stopped        int `json:"stopped,omitempty"`
	GraceCut       int `json:"graceCut,omitempty"`
	Overridden     int `json:"overridden,omitempty"`
	PromisesBroken int `json:"promisesBroken,omitempty"`
	// Omitted is how many pods the record does not name.
	Omitted int `json:"omitted,omitempty"`
}

// Pod is what happened to one pod that had to leave.
type Pod struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// ID tells the pod from another of the same name. It is a hash of the UID, which does not compress.
	ID       string   `json:"id"`
	Workload Workload `json:"workload,omitzero"`
	// Controller is the name of the pod's controller, and Selector a label that its replacement will have too.
	Controller string `json:"controller,omitempty"`
	Selector   string `json:"selector,omitempty"`

	// AskedBy is the user whose eviction of the pod the webhook put off.
	AskedBy string `json:"askedBy,omitempty"`
	// Surged is when its replacement was asked for, if that was before its eviction.
	Surged time.Time `json:"surged,omitzero"`
	// SurgeFailed says why the wait for that replacement ended before it was ready.
	SurgeFailed string `json:"surgeFailed,omitempty"`
	// HeldBy is the last thing that kept the pod from being evicted, such as its budget.
	HeldBy string `json:"heldBy,omitempty"`

	// Signalled is when the API server accepted its eviction or deletion, upon which the kubelet stops it.
	Signalled time.Time `json:"signalled,omitzero"`
	How       How       `json:"how,omitempty"`
	// Cause is the departure's at that time. A more pressing notice may have come since.
	Cause      departure.Source `json:"cause,omitempty"`
	GraceAsked int64            `json:"graceAskedSeconds"`
	GraceGiven int64            `json:"graceGivenSeconds,omitempty"`
	// PromisedUntil is set if the pod was signalled before the time for which it was promised its node.
	PromisedUntil time.Time `json:"promisedUntil,omitzero"`

	Gone        time.Time   `json:"gone,omitzero"`
	Replacement Replacement `json:"replacement,omitzero"`

	// Unready is set if it did not serve when the drain came to it.
	Unready bool `json:"unready,omitempty"`
	// Replicas is how many pods its workload wants. It is read only if the pod left before its replacement was ready.
	Replicas int `json:"replicas,omitempty"`
	// Spare is set if its workload had all its pods without it, as when a rollout or a scale-down removes it.
	Spare bool `json:"spare,omitempty"`
	// ExitCode is 0 if it exited cleanly, or was not seen to exit.
	ExitCode int32 `json:"exitCode,omitempty"`
	// JobFailure is the reason for which its Job has failed since.
	JobFailure string `json:"jobFailure,omitempty"`
}

// How is the way in which a pod came to stop. It is empty for one that still runs, or that vanished with no sign before.
type How string

// The ways.
const (
	Evicted    How = "evicted"
	Overridden How = "overridden" // deleted, because its eviction was refused or unanswered at its last safe moment
	Observed   How = "observed"   // seen stopping, with no answer to a call of the agent
	Earlier    How = "earlier"    // already stopping when the drain started
	Completed  How = "completed"  // it ran to its end
)

// Stopped reports whether the pod was told to stop during the drain.
func (p *Pod) Stopped() bool { return p.How == Evicted || p.How == Overridden || p.How == Observed }

// GraceCut reports whether the drain left the pod less time to stop than it asks for.
func (p *Pod) GraceCut() bool { return p.Stopped() && p.GraceGiven < p.GraceAsked }

// BudgetOverridden reports whether the pod was deleted after a budget had refused its eviction.
// A webhook may refuse one too, and an API server may not answer.
func (p *Pod) BudgetOverridden() bool {
	return p.How == Overridden && strings.Contains(p.HeldBy, "disruption budget")
}

// Override describes a deletion in a few words. It is empty for any other pod.
func (p *Pod) Override() string {
	switch {
	case p.How != Overridden:
		return ""
	case p.BudgetOverridden():
		return "budget overridden"
	}
	return "deleted without an eviction"
}

// Killed reports whether the pod got SIGKILL, as one does that overruns its grace period.
func (p *Pod) Killed() bool { return p.Stopped() && p.ExitCode == node.Killed }

// Lost reports whether the drain stopped a pod that nothing creates again.
func (p *Pod) Lost() bool { return p.Stopped() && p.Workload.Name == "" }

// Disrupted reports whether the pod lost grace, its budget's protection or a promise, or came to worse harm.
func (p *Pod) Disrupted() bool {
	return p.GraceCut() || p.How == Overridden || !p.PromisedUntil.IsZero() || p.Killed() || p.JobFailure != ""
}

// Workload is the controller that a pod's owners know it by. It is zero for a pod that has none.
type Workload struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Name       string `json:"name"`
	// UID is empty until a ReplicaSet's own controller has been looked up.
	UID types.UID `json:"uid,omitempty"`
}

// Replacement is the pod that took another's place.
type Replacement struct {
	// Ready is zero if the agent did not see that.
	Ready time.Time `json:"ready,omitzero"`
	Name  string    `json:"name,omitempty"`
	Node  string    `json:"node,omitempty"`
}

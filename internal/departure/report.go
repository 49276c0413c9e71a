package departure

import (
	"cmp"
	"strings"
	"time"
)

// Report is what an agent found out about its node. It is published on the Node when it changes,
// so that status and doctor need only the API server. It does not show that the agent still runs.
type Report struct {
	Versioned
	Release  string   `json:"release"`
	Instance Instance `json:"instance,omitzero"`
	// Checks has an entry for each part that is turned on, sorted by name.
	Checks []Check `json:"checks,omitempty"`
	// Requests says whether the agent can "replace" and "reboot" its node. An agent that knows neither leaves it out.
	Requests []Check `json:"requests,omitempty"`
	// GroupLabel is the agent's --group-label.
	GroupLabel string `json:"groupLabel,omitempty"`
	// Namespace is where the agent keeps its Leases. Before v0.3.0 it is left out.
	Namespace string `json:"namespace,omitempty"`
	// MaxConcurrent is the agent's --max-concurrent. Expires is set if it acts when the node reaches its maximum age.
	MaxConcurrent string `json:"maxConcurrent,omitempty"`
	Expires       bool   `json:"expires,omitempty"`
	// SpotNotice is how long its cloud warns before it takes a spot machine back.
	SpotNotice Duration `json:"spotNotice,omitzero"`
	// LaunchFirst says whether a replacement would launch the new machine first. It is nil if the agent has not asked the cloud.
	LaunchFirst *Check `json:"launchFirst,omitempty"`
	// TakesStamps is set if the agent surges a pod that the webhook has stamped.
	TakesStamps bool       `json:"takesStamps,omitempty"`
	OtherDrain  OtherDrain `json:"otherDrain,omitzero"`
}

// ReportIn returns the report among an object's annotations. One that is missing or unreadable says nothing.
func ReportIn(annotations map[string]string) Report {
	report, _ := Decode[Report](annotations, ReportAnnotation)
	return *cmp.Or(report, &Report{})
}

// OtherDrain is a drain of the node that another tool runs. It is zero if there is none.
type OtherDrain struct {
	// Tool is known by what keeps new pods off the node. By is the user who evicts, once the webhook has stamped a pod.
	Tool    string    `json:"tool"`
	By      string    `json:"by,omitempty"`
	Started time.Time `json:"started"`
	// Emptied is when no pod was left to evict.
	Emptied time.Time `json:"emptied,omitzero"`
}

// IsZero reports whether there is no such drain.
func (d OtherDrain) IsZero() bool { return d.Started.IsZero() }

// Who names the user, or else the tool.
func (d OtherDrain) Who() string {
	switch {
	case d.By != "":
		return d.By
	case d.Tool == CordonTool, d.Tool == TaintTool:
		return "another tool"
	}
	return d.Tool
}

// ShortUser is for a table. It gives a service account's name alone.
func ShortUser(user string) string {
	if account, found := strings.CutPrefix(user, "system:serviceaccount:"); found {
		_, user, _ = strings.Cut(account, ":")
	}
	return user
}

// These stand for a tool that is not known by name, such as kubectl.
const (
	CordonTool = "cordon"
	TaintTool  = "taint"
)

// Instance is the machine, as its metadata describes it.
type Instance struct {
	ID        string    `json:"id,omitempty"`
	Type      string    `json:"type,omitempty"`
	Region    string    `json:"region,omitempty"`
	Zone      string    `json:"zone,omitempty"`
	LifeCycle string    `json:"lifeCycle,omitempty"` // the purchase option
	Launched  time.Time `json:"launched,omitzero"`
	Group     string    `json:"group,omitempty"` // known only if a flag needs it
}

// Check says whether one part of the agent works.
type Check struct {
	Name string `json:"name"`
	OK   bool   `json:"ok"`
	// Problem names the cause and, where one is known, the remedy.
	Problem string `json:"problem,omitempty"`
}

// The checks that every agent may report.
const (
	CheckAPI        = "api"        // the watches on its Node and pods
	CheckIMDS       = "imds"       // the metadata service
	CheckIdentity   = "identity"   // the Node and the metadata name the same instance
	CheckRecord     = "record"     // the record and the request on the Node are readable
	CheckSystemd    = "systemd"    // D-Bus and the units
	CheckLogind     = "logind"     // the shutdown inhibitor
	CheckSentinel   = "sentinel"   // the folder of --reboot-sentinel
	CheckASG        = "asg"        // the group, the hook and the permissions for them
	CheckBalancers  = "balancers"  // the named balancers and the permissions for them
	CheckCgroups    = "cgroups"    // the host's cgroup tree
	CheckListen     = "listen"     // the node's port
	CheckConditions = "conditions" // the right to set the Node's conditions
	CheckUnhealthy  = "unhealthy"  // the count of the group's unhealthy nodes
	CheckNodeWrite  = "node"       // the right to patch the Node
)

// RequiredForReadiness reports whether a notice would be missed while this check fails.
func (c Check) RequiredForReadiness() bool {
	return c.Name == CheckAPI || c.Name == CheckIMDS || c.Name == CheckIdentity
}

// CheckLaunchFirst is the name of a report's LaunchFirst, and LaunchFirstOff its problem where that is the operator's choice.
const CheckLaunchFirst, LaunchFirstOff = "launch-first", "the agent has --launch-first=false"

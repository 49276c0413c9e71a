package departure

import "time"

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
}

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
	CheckNodeWrite  = "node"       // the right to patch the Node
)

// RequiredForReadiness reports whether a notice would be missed while this check fails.
func (c Check) RequiredForReadiness() bool {
	return c.Name == CheckAPI || c.Name == CheckIMDS || c.Name == CheckIdentity
}

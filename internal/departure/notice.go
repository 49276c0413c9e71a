package departure

import "time"

// Source is where a notice comes from.
type Source string

// The sources.
const (
	Spot        Source = "spot"
	Rebalance   Source = "rebalance"
	Maintenance Source = "maintenance"
	ASG         Source = "asg" // the machine's autoscaling group
	Shutdown    Source = "shutdown"
	Expiry      Source = "expiry"
	Requested   Source = "request"
	Sentinel    Source = "reboot-required" // the file of --reboot-sentinel
	Unhealthy   Source = "unhealthy"       // a condition of the Node
	Surplus     Source = "surplus"         // the machine was launched to replace one that stays after all
)

// OtherTool is the cause of a drain that another tool runs. It is no source of notices, and only the history has it.
const OtherTool Source = "other-tool"

// Sources lists every source, the most pressing first.
func Sources() []Source {
	return []Source{Spot, Shutdown, ASG, Maintenance, Requested, Surplus, Unhealthy, Rebalance, Expiry, Sentinel}
}

// KubeletHandles is the kind of a shutdown during which the kubelet stops the pods itself.
const KubeletHandles = "kubelet-handles"

// Impact is what a cloud is about to do with the machine.
type Impact int

// The impacts.
const (
	NoImpact   Impact = iota // nothing, or nothing that this release knows
	SetsAside                // it keeps running, but is out of service until the notice is withdrawn
	Suspends                 // it is frozen, and its pods resume with it
	Stops                    // it stops or reboots, and comes back
	Terminates               // it goes for good
)

// Terms is what a cloud's notice means. The policy reads these, and never the cloud's own words.
type Terms struct {
	Impact Impact
	// Warning is the time from first sight that a notice allows if it names no time, or a spot notice an unlikely one.
	Warning time.Duration
	// LongestWarning is set if a spot notice may name a time that is further ahead than Warning.
	LongestWarning time.Duration
	// ShutsDown is set if the host's shutdown begins with the notice.
	ShutsDown bool
}

// Notice is one thing that a source says about the machine's future.
type Notice struct {
	Source Source `json:"source"`
	// ID stays the same for as long as the source speaks of the same event.
	ID string `json:"id"`
	// Kind is the source's own word: a spot action, an event code, a target state, a requested action.
	Kind   string `json:"kind,omitempty"`
	Detail string `json:"detail,omitempty"`
	// Terms are not stored, because the cloud's provider derives them from the source and the kind.
	Terms `json:"-"`
	// At is the time that the source names, if any.
	At time.Time `json:"at,omitzero"`
	// Within is the time that the source allows from first sight, if any.
	Within         Duration `json:"within,omitzero"`
	IgnorePromises bool     `json:"ignorePromises,omitempty"`
	NoSurge        bool     `json:"noSurge,omitempty"`
	Options
	// Expires is when a request lapses unless it has come into force.
	Expires time.Time `json:"-"`

	// Seen and BootID say when the notice came into force.
	Seen   time.Time `json:"seen,omitzero"`
	BootID string    `json:"bootID,omitempty"`
	// Found is set if the notice was already there when the agent first looked, so its age is unknown.
	Found bool `json:"found,omitempty"`
	// DeadlineSpent is set on a request whose drain has finished and whose time has passed.
	DeadlineSpent bool `json:"deadlineSpent,omitempty"`
}

// Key tells a notice from every other.
func (n Notice) Key() string { return string(n.Source) + "/" + n.ID }

func (n Notice) String() string {
	if n.Kind == "" {
		return string(n.Source)
	}
	return string(n.Source) + " " + n.Kind
}

// Reading is what one source said when it last answered. A source that fails gives none.
type Reading struct {
	Notices []Notice
	// Partial is set if some entries were unreadable: a missing notice is then not withdrawn.
	Partial bool
}

// Only returns a reading of one notice.
func Only(n Notice) Reading { return Reading{Notices: []Notice{n}} }

// Duration is stored as text, such as "1m30s".
type Duration time.Duration

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(time.Duration(d).String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	*d = Duration(parsed)
	return err
}

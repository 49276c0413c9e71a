package departure

import "time"

// Source is where a notice comes from.
type Source string

// The sources.
const (
	Spot        Source = "spot"
	Rebalance   Source = "rebalance"
	Maintenance Source = "maintenance"
	ASG         Source = "asg"
	Shutdown    Source = "shutdown"
	Expiry      Source = "expiry"
	Requested   Source = "request"
)

// Sources lists every source, the most pressing first.
func Sources() []Source {
	return []Source{Spot, Shutdown, ASG, Maintenance, Requested, Rebalance, Expiry}
}

// The kinds of notice that the policy tells apart. Other kinds may appear.
const (
	SpotStop      = "stop"
	SpotHibernate = "hibernate"

	SystemMaintenance = "system-maintenance"

	Terminated       = "Terminated"
	Standby          = "Standby"
	WarmedPrefix     = "Warmed:"
	WarmedTerminated = WarmedPrefix + Terminated

	// KubeletHandles is a shutdown during which the kubelet stops the pods itself.
	KubeletHandles = "kubelet-handles"
)

// Notice is one thing that a source says about the machine's future.
type Notice struct {
	Source Source `json:"source"`
	// ID stays the same for as long as the source speaks of the same event.
	ID string `json:"id"`
	// Kind is the source's own word: a spot action, an event code, a target state, a requested action.
	Kind   string `json:"kind,omitempty"`
	Detail string `json:"detail,omitempty"`
	// At is the time that the source names, if any.
	At time.Time `json:"at,omitzero"`
	// Within is the time that the source allows from first sight, if any.
	Within         Duration `json:"within,omitzero"`
	IgnorePromises bool     `json:"ignorePromises,omitempty"`

	// Seen and BootID say when the notice came into force.
	Seen   time.Time `json:"seen,omitzero"`
	BootID string    `json:"bootID,omitempty"`
	// Found is set if the notice was already there when the agent first looked, so its age is unknown.
	Found bool `json:"found,omitempty"`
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

package agent

import (
	"io"
	"log/slog"
	"time"

	"k8s.io/client-go/rest"

	"github.com/nodesteward/nodesteward/cgroup"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/fleet"
	"github.com/nodesteward/nodesteward/internal/history"
	"github.com/nodesteward/nodesteward/internal/lifespan"
	"github.com/nodesteward/nodesteward/internal/lifespan/keeper"
	"github.com/nodesteward/nodesteward/internal/notify"
	"github.com/nodesteward/nodesteward/internal/throttling"
	"github.com/nodesteward/nodesteward/internal/unhealthy"
)

// Config holds the settings of `nodesteward run`, whose help describes each. Start from DefaultConfig.
type Config struct {
	Release string
	// Cluster and NodeName are required.
	Cluster *rest.Config
	// Log and DryRun must not block, because a drain waits for each write.
	Log *slog.Logger
	// LogLinesLost, if set, counts the lines that they have dropped.
	LogLinesLost func() uint64
	// DryRun, if set, receives the plan of each drain, and nothing is changed anywhere.
	DryRun io.Writer

	NodeName  string
	PodName   string
	Namespace string
	Cloud     CloudConfig
	// MetadataURL is empty where there is no metadata service. imds.Endpoint has EC2's.
	MetadataURL   string
	Listen        string
	WebConfigFile string
	// ProcRoot is the host's /proc, or empty if the agent sees only its own processes.
	ProcRoot string

	Policy         Policy
	MaxConcurrent  Limit
	GroupLabel     string
	NodeConditions bool

	// Unhealthy has the conditions that Policy.OnUnhealthy acts on.
	Unhealthy []UnhealthyCondition
	// LaunchFirst has a voluntary replacement launch the new machine before it drains the old one.
	LaunchFirst bool

	Surge        bool
	SurgeTimeout time.Duration

	BalancerWait      time.Duration
	Linger            time.Duration
	TargetGroups      []string
	ClassicBalancers  []string
	AttachedBalancers bool

	KubeletUnit       string
	BeforeStopUnit    string
	BeforeStopTimeout time.Duration
	RebootSentinel    string

	// HistoryTTL is how long the record of a departure is kept. With 0, none is stored.
	HistoryTTL time.Duration

	Notify     NotifyConfig
	Lifespan   LifespanConfig
	Containers ContainersConfig
	Startup    StartupConfig
}

// The parts of a Config. Only their fields and Set methods are meant for other programs.
type (
	// Policy says what to do on each notice. Policy.Window.Set takes the text of --window.
	Policy = departure.Policy
	// Action is how far a departure goes.
	Action = departure.Action
	// Limit is how many nodes may drain at once. Its Set method takes "3" or "10%".
	Limit = fleet.Limit
	// NotifyConfig holds the --notify flags.
	NotifyConfig = notify.Config
	// LifespanConfig holds the --lifespan flags. Its Mode takes the flag's words, such as "label".
	LifespanConfig = keeper.Config
	// ContainersConfig says how containers are sampled. An empty CgroupRoot turns that off.
	ContainersConfig = throttling.Settings
)

// The actions.
const (
	Ignore  = departure.Ignore
	Mark    = departure.Mark
	Cordon  = departure.Cordon
	Drain   = departure.Drain
	Reboot  = departure.Reboot
	Replace = departure.Replace
	Retire  = departure.Retire
)

// DefaultConfig returns the defaults of `nodesteward run`. With them, the agent stops the
// host's kubelet when its machine is terminated, and delays the host's shutdown.
func DefaultConfig() Config {
	return Config{
		Log: slog.Default(), Namespace: "default", Listen: "127.0.0.1:9873", ProcRoot: "/proc",
		Policy: Policy{
			OnSpot: Retire, OnRebalance: Mark, OnMaintenance: Drain, OnASG: Retire, OnShutdown: Drain, OnExpiry: Ignore,
			OnUnhealthy:     Mark,
			MaintenanceLead: time.Hour, RebalanceTTL: time.Hour, RebalanceMinAge: 10 * time.Minute, DrainTimeout: time.Hour,
			WaitForJobs: 15 * time.Minute, ReadyTimeout: 30 * time.Minute,
		},
		Unhealthy: unhealthy.Defaults(), LaunchFirst: true,
		Surge: true, SurgeTimeout: 10 * time.Minute,
		BalancerWait: 30 * time.Second, Linger: 2 * time.Minute,
		KubeletUnit: "kubelet.service", BeforeStopTimeout: 30 * time.Second,
		HistoryTTL: history.DefaultTTL,
		Lifespan:   LifespanConfig{Mode: lifespan.Auto, Policy: lifespan.DefaultPolicy()},
		Containers: ContainersConfig{
			CgroupRoot: "/sys/fs/cgroup", ProcRoot: "/proc", Interval: 10 * time.Second, Thresholds: cgroup.DefaultThresholds(),
		},
	}
}

func (c Config) needsGroup() bool {
	p := c.Policy
	return p.ASGHook != "" || c.AttachedBalancers || c.Lifespan.ProtectInGroup ||
		p.OnRebalance == Replace || p.OnMaintenance == Replace || p.OnExpiry == Replace || p.OnUnhealthy == Replace
}

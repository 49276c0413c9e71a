package agent

import (
	"io"
	"log/slog"
	"time"

	"k8s.io/client-go/rest"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/fleet"
	"github.com/nodesteward/nodesteward/internal/notify"
)

// Config holds the settings of `nodesteward run`, whose help describes each.
type Config struct {
	Release string
	Cluster *rest.Config
	Log     *slog.Logger
	// DryRun, if set, receives the plan of each drain, and nothing is changed anywhere.
	DryRun io.Writer

	NodeName  string
	PodName   string
	Namespace string
	// MetadataURL is empty where there is no metadata service.
	MetadataURL   string
	Listen        string
	WebConfigFile string
	// ProcRoot is the host's /proc, or empty if the agent sees only its own processes.
	ProcRoot string

	Policy        departure.Policy
	MaxConcurrent fleet.Limit

	BalancerWait      time.Duration
	Linger            time.Duration
	TargetGroups      []string
	ClassicBalancers  []string
	AttachedBalancers bool

	KubeletUnit       string
	BeforeStopUnit    string
	BeforeStopTimeout time.Duration

	Notify     notify.Config
	Lifespan   lifespanConfig
	Containers containersConfig
}

func (c Config) leavesBalancers() bool {
	return len(c.TargetGroups)+len(c.ClassicBalancers) > 0 || c.AttachedBalancers
}

func (c Config) needsGroup() bool {
	p := c.Policy
	return p.ASGHook != "" || c.AttachedBalancers ||
		p.OnRebalance == departure.Replace || p.OnMaintenance == departure.Replace || p.OnExpiry == departure.Replace
}

// Package webhook is the webhook. It puts off other tools' evictions while the agent starts replacements, and lets each
// agent evict only the pods of its own node. It also turns a pod's request for days into tolerations, and backfills them
// on objects that were created while it was down. It fails open: a request that it cannot check is allowed.
package webhook

import (
	"log/slog"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/lifespan"
	"github.com/nodesteward/nodesteward/internal/serving"
)

// lookupTimeout limits a read made during a review. It is well below the API server's
// webhook timeout, so that the pod still gets its patch if the read is slow.
const lookupTimeout = time.Second

// Config holds the webhook's settings.
type Config struct {
	Mode   lifespan.Mode
	Policy lifespan.Policy
	// Affinity adds a preferred node affinity to a request's tolerations. Label mode implies it.
	Affinity bool
	// Namespaces selects the namespaces whose pods may ask. Nil selects all.
	Namespaces labels.Selector
	// AgentUser is the user whose evictions are confined to one node, and never put off.
	AgentUser string
	// SurgeTimeout is the longest that a pod's mark may put an eviction off.
	SurgeTimeout time.Duration
	// SyncInterval is the time between backfills, and between checks of the certificate.
	SyncInterval time.Duration
	// ShutdownDelay is how long it keeps serving once told to stop, while its Service's endpoints are updated.
	ShutdownDelay time.Duration
	// LogLinesLost, if set, counts the lines that the log has dropped.
	LogLinesLost func() uint64
}

// API is what the webhook reads and patches.
type API interface {
	HoldsAPI
	Namespaces() kube.Namespaces
	DaemonSets(namespace string) kube.DaemonSets
	Deployments(namespace string) kube.Deployments
}

// Webhook is one replica. Any number can run side by side.
type Webhook struct {
	config       Config
	api          API
	certificates serving.Certificates
	log          *slog.Logger
	metrics      *metrics
	inFlight     inFlight
	holds        *Holds
}

// New returns a webhook that Run serves.
func New(config Config, api API, certificates serving.Certificates, log *slog.Logger) *Webhook {
	return &Webhook{
		config: config, api: api, certificates: certificates, log: log,
		metrics: newMetrics(certificates, config.LogLinesLost), inFlight: newInFlight(),
		holds: &Holds{API: api, Longest: config.SurgeTimeout},
	}
}

// Package webhook is the webhook. It turns a pod's request for days into tolerations, backfills them on
// objects that were created while it was down, and lets each agent evict only the pods of its own node.
// It fails open: a request that it cannot check is allowed.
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
	// AgentUser is the user whose evictions are checked.
	AgentUser string
	// SyncInterval is the time between backfills, and between checks of the certificate.
	SyncInterval time.Duration
	// ShutdownDelay is how long it keeps serving once told to stop, while its Service's endpoints are updated.
	ShutdownDelay time.Duration
	// LogLinesLost, if set, counts the lines that the log has dropped.
	LogLinesLost func() uint64
}

// API is what the webhook reads and patches.
type API interface {
	Namespaces() kube.Namespaces
	Pods(namespace string) kube.Pods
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
}

// New returns a webhook that Run serves.
func New(config Config, api API, certificates serving.Certificates, log *slog.Logger) *Webhook {
	return &Webhook{
		config: config, api: api, certificates: certificates, log: log,
		metrics: newMetrics(certificates, config.LogLinesLost), inFlight: newInFlight(),
	}
}

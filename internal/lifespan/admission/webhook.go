// Package admission is the webhook: it turns a pod's request for days into tolerations,
// mends what was created while it was down, and keeps each agent's evictions to its own node.
// It refuses only what it knows to be wrong. When it cannot tell, it allows.
package admission

import (
	"context"
	"crypto/tls"
	"log/slog"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/lifespan"
)

// lookupTimeout bounds a read made during a review. It is well within the time
// that the API server waits, so that a slow read does not cost the pod its patch.
const lookupTimeout = time.Second

// Config is what the webhook does.
type Config struct {
	Mode   lifespan.Mode
	Policy lifespan.Policy
	// Affinity adds a preferred node affinity to a request's tolerations. Label mode implies it.
	Affinity bool
	// Namespaces selects the namespaces whose pods may ask. Nil selects all.
	Namespaces labels.Selector
	// AgentUser is the user whose evictions are checked.
	AgentUser string
	// SyncInterval is the time between rounds of mending, and between looks at the certificate.
	SyncInterval time.Duration
	// ShutdownDelay is how long it serves on once told to stop, while its Service forgets it.
	ShutdownDelay time.Duration
}

// API is what the webhook reads and mends.
type API interface {
	Namespaces() kube.Namespaces
	Pods(namespace string) kube.Pods
	DaemonSets(namespace string) kube.DaemonSets
	Deployments(namespace string) kube.Deployments
}

// Certificates supplies the serving certificate.
type Certificates interface {
	// Sync reloads or renews it.
	Sync(context.Context) error
	// Current is nil until there is one.
	Current() *tls.Certificate
}

// Webhook is one replica. Any number can run side by side.
type Webhook struct {
	config       Config
	api          API
	certificates Certificates
	log          *slog.Logger
	metrics      *metrics
}

// New returns a webhook that Run serves.
func New(config Config, api API, certificates Certificates, log *slog.Logger) *Webhook {
	return &Webhook{config: config, api: api, certificates: certificates, log: log, metrics: newMetrics(certificates)}
}

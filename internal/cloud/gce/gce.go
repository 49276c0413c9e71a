// Package gce is the provider for Compute Engine's metadata server.
//
// It does not use Google's client, whose subscription sleeps for 5 s after a failure and never times out.
// Either would cost much of a preemption's 30 s.
package gce

import (
	"cmp"
	"context"
	"net/http"
	"path"
	"regexp"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/nodesteward/nodesteward/internal/cloud"
)

const (
	root = "/computeMetadata/v1/"
	// shutdownLimit is about what Compute Engine allows a VM that is stopped or deleted.
	shutdownLimit = 90 * time.Second
)

// Config holds the flags that concern Compute Engine.
type Config struct {
	// MetadataURL is empty where there is no metadata service.
	MetadataURL string
	// PreemptionNotice is the time from a preemption to the shutdown. It is set on the VM, whose metadata does not show it.
	PreemptionNotice time.Duration
	// BootID tells one preemption of a VM from the next, because the metadata has no event IDs.
	BootID string
}

// New returns the provider. It makes no call.
func New(config Config, node cloud.Node) *cloud.Provider {
	provider := &cloud.Provider{Machine: &cloud.Machine{Node: node}, Terms: config.terms, ShutdownLimit: shutdownLimit}
	provider.SpotNotice = max(config.PreemptionNotice, preemptedShutdown)
	if config.MetadataURL != "" {
		provider.Machine.Metadata = &metadata{
			client: cloud.NewClient(config.MetadataURL, "Metadata-Flavor", "Google"),
			node:   node,
			boot:   cmp.Or(config.BootID, time.Now().UTC().Format(time.RFC3339)),
		}
	}
	return provider
}

type metadata struct {
	client *cloud.Client
	node   cloud.Node
	boot   string
}

// InstanceID returns PROJECT/ZONE/NAME.
func (m *metadata) InstanceID(providerID string) string {
	if name, found := strings.CutPrefix(providerID, "gce://"); found {
		return name
	}
	return ""
}

// Identity asks for single keys, because a recursive read would also fetch the credentials among the VM's attributes.
func (m *metadata) Identity(ctx context.Context) (cloud.Identity, error) {
	keys := reader{metadata: m}
	identity := cloud.Identity{
		ID:        keys.required(ctx, "instance/id"),
		Type:      keys.required(ctx, "instance/machine-type"),
		Account:   keys.required(ctx, "project/project-id"),
		Zone:      keys.required(ctx, "instance/zone"),
		PrivateIP: keys.optional(ctx, "instance/network-interfaces/0/ip"),
	}
	identity.Path = identity.Account + "/" + identity.Zone + "/" + keys.required(ctx, "instance/name")
	identity.Region = identity.Zone[:max(strings.LastIndex(identity.Zone, "-"), 0)]
	return identity, keys.err
}

func (m *metadata) Details(ctx context.Context) (cloud.Details, error) {
	keys := reader{metadata: m}
	details := cloud.Details{
		PurchaseOption: cloud.OnDemand,
		LocalHostname:  keys.optional(ctx, "instance/hostname"),
		PublicIP:       keys.optional(ctx, "instance/network-interfaces/0/access-configs/0/external-ip"),
	}
	if keys.required(ctx, "instance/scheduling/preemptible") == "TRUE" ||
		keys.optional(ctx, "instance/scheduling/provisioning-model") == "SPOT" {
		details.PurchaseOption = cloud.Spot
	}
	return details, keys.err
}

// word matches an ID, a name, an address or a path such as projects/1/zones/us-east1-b.
var word = regexp.MustCompile(`^\w[\w.:/-]*$`)

// reader reads keys until one fails, and keeps that error.
type reader struct {
	*metadata
	err error
}

func (r *reader) required(ctx context.Context, key string) string { return r.read(ctx, key, false) }
func (r *reader) optional(ctx context.Context, key string) string { return r.read(ctx, key, true) }

// read returns the last part of a value that is a path.
func (r *reader) read(ctx context.Context, key string, optional bool) string {
	if r.err != nil {
		return ""
	}
	switch reply, err := r.client.Do(ctx, cloud.Request{Path: root + key}); {
	case optional && (reply.Status == http.StatusNotFound || err == nil && len(reply.Body) == 0):
	case err != nil:
		r.err = err
	case len(reply.Body) > validation.DNS1123SubdomainMaxLength || !word.Match(reply.Body):
		r.err = cloud.Malformed(key, "want one word")
	default:
		return path.Base(string(reply.Body))
	}
	return ""
}

// Package aws is the provider for EC2, Auto Scaling and Elastic Load Balancing.
package aws

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/imds"
	"github.com/nodesteward/nodesteward/internal/cloud"
	"github.com/nodesteward/nodesteward/internal/cloud/aws/asg"
	"github.com/nodesteward/nodesteward/internal/cloud/aws/awsconfig"
	"github.com/nodesteward/nodesteward/internal/cloud/aws/balancer"
	"github.com/nodesteward/nodesteward/internal/retry"
)

// shutdownLimit is a cautious guess. EC2 forces a stop or reboot after "a few minutes", and promises no figure.
const shutdownLimit = 3 * time.Minute

// Config holds the flags that concern AWS.
type Config struct {
	// MetadataURL is empty where there is no metadata service.
	MetadataURL                    string
	Hook                           string
	TargetGroups, ClassicBalancers []string
	AttachedBalancers              bool
}

// New returns the provider. It makes no call.
func New(config Config, node cloud.Node) (*cloud.Provider, error) {
	machine := &cloud.Machine{Node: node}
	api := &api{metadataURL: config.MetadataURL, machine: machine}
	group := asg.New(api.instance, config.Hook)
	provider := &cloud.Provider{Machine: machine, Terms: Terms, SpotNotice: SpotWarning, Group: group, Launcher: group}
	if config.MetadataURL != "" {
		client, err := imds.New(config.MetadataURL)
		if err != nil {
			return nil, err
		}
		metadata := &metadata{client: client}
		if config.Hook != "" {
			metadata.rootVolume, provider.Watch = &rootVolume{group, node}, group.WatchRootVolume
		}
		machine.Metadata, provider.ShutdownLimit = metadata, shutdownLimit
	}

	balancers := balancer.Config{TargetGroups: config.TargetGroups, Classic: config.ClassicBalancers}
	if config.AttachedBalancers {
		balancers.Attached = group.Balancers
	}
	if len(balancers.TargetGroups)+len(balancers.Classic) > 0 || config.AttachedBalancers {
		provider.Balancers = balancer.New(api.instance, balancers)
	}
	return provider, nil
}

// InstanceID returns the EC2 instance in a providerID such as aws:///us-east-1a/i-0abc, or "" if it names none.
func InstanceID(providerID string) string {
	id := providerID[strings.LastIndex(providerID, "/")+1:]
	if strings.HasPrefix(providerID, "aws:") || strings.HasPrefix(id, "i-") && id == providerID {
		return id
	}
	return ""
}

// api loads the SDK's settings at the first call, because the region comes from the metadata.
type api struct {
	metadataURL string
	machine     *cloud.Machine

	mu     sync.Mutex
	config *sdk.Config
}

func (a *api) instance(ctx context.Context) (awsconfig.Instance, error) {
	identity, n, err := a.machine.Verify(ctx)
	if errors.Is(err, cloud.ErrOtherInstance) {
		err = retry.Permanent(err)
	}
	if err != nil {
		return awsconfig.Instance{}, err
	}
	instance := awsconfig.Instance{ID: identity.ID, Addresses: []string{identity.PrivateIP}}
	for _, address := range n.Status.Addresses {
		if address.Type == corev1.NodeInternalIP && address.Address != identity.PrivateIP {
			instance.Addresses = append(instance.Addresses, address.Address)
		}
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	if a.config == nil {
		config, err := awsconfig.Load(ctx, a.metadataURL, identity.Region)
		if err != nil {
			return instance, err
		}
		a.config = new(awsconfig.WithoutThrottleRetries(config))
	}
	instance.Config = *a.config
	return instance, nil
}

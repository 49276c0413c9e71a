package agent

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/imds"
	"github.com/nodesteward/nodesteward/internal/cloud/aws/awsconfig"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube/node"
	"github.com/nodesteward/nodesteward/internal/retry"
	"github.com/nodesteward/nodesteward/internal/wake"
)

// machine is what the metadata says about the instance itself.
type machine struct {
	url      string
	metadata *imds.Client // nil without a metadata service
	node     *node.Client
	changed  wake.Signal

	mu        sync.Mutex
	known     description
	awsConfig *aws.Config
}

// description is empty until the identity document has been read.
type description struct {
	imds.Identity
	lifeCycle, group                        string
	localHostname, publicHostname, publicIP string
}

var errOtherInstance = errors.New("metadata notices are refused")

func newMachine(url string, n *node.Client) (m *machine, err error) {
	m = &machine{url: url, node: n}
	if url != "" {
		m.metadata, err = imds.New(url)
	}
	return m, err
}

func (m *machine) describe() description {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.known
}

func (m *machine) change(apply func(*description)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	apply(&m.known)
	m.changed.Fire()
}

func (m *machine) setGroup(name string) { m.change(func(d *description) { d.group = name }) }

// instance is the description as the Node's report has it.
func (m *machine) instance() departure.Instance {
	d := m.describe()
	return departure.Instance{
		ID: d.InstanceID, Type: d.InstanceType, Region: d.Region, Zone: d.Zone,
		LifeCycle: d.lifeCycle, Launched: d.Launched, Group: d.group,
	}
}

// identify returns the identity, which it reads once.
func (m *machine) identify(ctx context.Context) (imds.Identity, error) {
	if known := m.describe().Identity; known.InstanceID != "" {
		return known, nil
	}
	if m.metadata == nil {
		return imds.Identity{}, retry.Permanent(errors.New("--imds-endpoint is none, so the instance is unknown"))
	}
	identity, err := m.metadata.Identity(ctx)
	if err == nil {
		m.change(func(d *description) { d.Identity = identity })
	}
	return identity, err
}

// readDetails reads what only labels and notifications use.
func (m *machine) readDetails(ctx context.Context) error {
	var texts [4]string
	for i, path := range []string{"instance-life-cycle", "local-hostname", "public-hostname", "public-ipv4"} {
		text, _, err := m.metadata.Item(ctx, path)
		if err != nil {
			return err
		}
		texts[i] = fmt.Sprintf("%.253s", text)
	}
	m.change(func(d *description) {
		d.lifeCycle, d.localHostname, d.publicHostname, d.publicIP = texts[0], texts[1], texts[2], texts[3]
	})
	return nil
}

// verify makes sure that the metadata is about the machine that the Node stands for.
// It waits for the Node, without which nothing could be done about a notice anyway.
func (m *machine) verify(ctx context.Context) (imds.Identity, *corev1.Node, error) {
	identity, err := m.identify(ctx)
	if err != nil {
		return identity, nil, err
	}
	n, err := m.node.LastSeen(ctx)
	if err != nil {
		return identity, nil, err
	}
	if named := node.InstanceID(n); named != "" && named != identity.InstanceID {
		return identity, nil, fmt.Errorf("%w: the providerID of Node %s names instance %s, but the metadata is that of %s",
			errOtherInstance, n.Name, named, identity.InstanceID)
	}
	return identity, n, nil
}

// aws is the awsconfig.Source of the parts that call AWS.
func (m *machine) aws(ctx context.Context) (awsconfig.Instance, error) {
	identity, n, err := m.verify(ctx)
	if errors.Is(err, errOtherInstance) {
		err = retry.Permanent(err)
	}
	if err != nil {
		return awsconfig.Instance{}, err
	}
	instance := awsconfig.Instance{ID: identity.InstanceID, Addresses: []string{identity.PrivateIP}}
	for _, address := range n.Status.Addresses {
		if address.Type == corev1.NodeInternalIP && address.Address != identity.PrivateIP {
			instance.Addresses = append(instance.Addresses, address.Address)
		}
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	if m.awsConfig == nil {
		config, err := awsconfig.Load(ctx, m.url, identity.Region)
		if err != nil {
			return instance, err
		}
		m.awsConfig = &config
	}
	instance.Config = *m.awsConfig
	return instance, nil
}

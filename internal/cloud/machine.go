package cloud

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/retry"
	"github.com/nodesteward/nodesteward/internal/wake"
)

// Node is the watch on the agent's Node.
type Node interface {
	// Node is nil until the Node has been read, and once it is deleted.
	Node() *corev1.Node
	LastSeen(ctx context.Context) (*corev1.Node, error)
	Changed() <-chan struct{}
}

// Machine remembers what the cloud says about the machine, and checks it against the Node.
type Machine struct {
	// Metadata is nil where there is no metadata service.
	Metadata Metadata
	Node     Node

	changed wake.Signal
	mu      sync.Mutex
	known   Description
}

// Description is all that is known of the machine. Each part is empty until it has been read.
type Description struct {
	Identity
	Details
	Group string
}

// Instance is the description as it is published on the Node.
func (d Description) Instance() departure.Instance {
	return departure.Instance{
		ID: d.ID, Type: d.Type, Region: d.Region, Zone: d.Zone, LifeCycle: d.PurchaseOption, Launched: d.Launched, Group: d.Group,
	}
}

// ErrOtherInstance means that the Node and the metadata name different machines.
var ErrOtherInstance = errors.New("metadata notices are refused")

// Describe returns what is known so far.
func (m *Machine) Describe() Description {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.known
}

// Changed returns a channel that is closed when Describe has more to say.
func (m *Machine) Changed() <-chan struct{} { return m.changed.Next() }

// Update adds to what is known.
func (m *Machine) Update(change func(*Description)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change(&m.known)
	m.changed.Fire()
}

// Verify makes sure that the metadata is about the machine that the Node stands for.
// It waits for the Node, without which nothing could be done about a notice anyway.
func (m *Machine) Verify(ctx context.Context) (Identity, *corev1.Node, error) {
	if m.Metadata == nil {
		return Identity{}, nil, retry.Permanent(errors.New("--imds-endpoint is none, so the instance is unknown"))
	}
	identity := m.Describe().Identity
	if identity.ID == "" {
		var err error
		identity, err = m.Metadata.Identity(ctx)
		if err != nil {
			return identity, nil, err
		}
		m.Update(func(d *Description) { d.Identity = identity })
	}
	n, err := m.Node.LastSeen(ctx)
	if err != nil {
		return identity, nil, err
	}
	own := cmp.Or(identity.Path, identity.ID)
	if named := m.Metadata.InstanceID(n.Spec.ProviderID); named != "" && named != own {
		return identity, nil, fmt.Errorf("%w: the providerID of Node %s names instance %s, but the metadata is that of %s",
			ErrOtherInstance, n.Name, named, own)
	}
	return identity, n, nil
}

// Package nodegroups is a cloud for the real cluster-autoscaler. It serves the calls of the autoscaler's
// externalgrpc provider, and leaves it to a test to start and end the machines.
package nodegroups

import (
	"net"
	"slices"
	"sync"

	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
)

// Group is a node group.
type Group struct {
	Name     string
	Min, Max int
	// Template is what the autoscaler goes by while the group has no Node.
	Template *corev1.Node
}

type group struct {
	Group
	target int
	// instances holds provider IDs. One stays until it is removed, whatever becomes of its Node.
	instances []string
}

// Cloud holds the groups.
type Cloud struct {
	// Address is for the autoscaler's --cloud-config.
	Address string

	server *grpc.Server

	mu      sync.Mutex
	groups  []*group
	bought  []string
	deleted []string
}

// Start listens on loopback.
func Start(groups ...Group) (*Cloud, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	c := &Cloud{Address: listener.Addr().String()}
	for _, g := range groups {
		c.groups = append(c.groups, &group{Group: g})
	}
	c.server = grpc.NewServer(grpc.UnknownServiceHandler(c.serve))
	go func() { _ = c.server.Serve(listener) }()
	return c, nil
}

// Close ends the server.
func (c *Cloud) Close() { c.server.Stop() }

// Add puts an instance in a group. It takes the place of one that the autoscaler has asked for, if there is any.
func (c *Cloud) Add(name, providerID string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	g := c.find(func(g *group) bool { return g.Name == name })
	g.instances = append(g.instances, providerID)
	g.target = max(g.target, len(g.instances))
}

// Bought returns the group of each node that the autoscaler has asked for, in order.
func (c *Cloud) Bought() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.bought)
}

// Deleted returns the names of the Nodes whose instances the autoscaler has ended.
func (c *Cloud) Deleted() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.deleted)
}

func (c *Cloud) find(match func(*group) bool) *group {
	if i := slices.IndexFunc(c.groups, match); i >= 0 {
		return c.groups[i]
	}
	return nil
}

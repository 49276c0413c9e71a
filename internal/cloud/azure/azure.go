// Package azure is the provider for Azure's Instance Metadata Service and its Scheduled Events.
package azure

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/nodesteward/nodesteward/internal/cloud"
	"github.com/nodesteward/nodesteward/internal/departure"
)

const (
	instancePath = "/metadata/instance"
	// The service allows all of a VM's processes 5 calls a second together, and Azure advises one.
	// A spot VM makes two, because its notice is so short.
	callsPerSecond, callsPerSecondOnSpot = 1, 2
	// shutdownLimit is a cautious guess, because Azure forces a stop that takes too long.
	shutdownLimit = 3 * time.Minute
)

// Config holds the flags that concern Azure.
type Config struct {
	// MetadataURL is empty where there is no metadata service.
	MetadataURL   string
	ApproveEvents bool
	Booted        time.Time
}

// New returns the provider. It makes no call.
func New(config Config, node cloud.Node) *cloud.Provider {
	provider := &cloud.Provider{
		Machine: &cloud.Machine{Node: node}, Terms: terms, ShutdownLimit: shutdownLimit, SpotNotice: 30 * time.Second,
	}
	if config.MetadataURL == "" {
		return provider
	}
	m := &metadata{
		client:  cloud.NewClient(config.MetadataURL, "Metadata", "true"),
		limiter: rate.NewLimiter(callsPerSecondOnSpot, 1),
		tracker: tracker{booted: config.Booted},
	}
	provider.Machine.Metadata = m
	if config.ApproveEvents {
		provider.Approve = m.approve
	}
	return provider
}

type metadata struct {
	client  *cloud.Client
	limiter *rate.Limiter
	tracker tracker
	// enabled is set once Scheduled Events has answered.
	enabled atomic.Bool
	// older is set once it has refused the newer api-version.
	older atomic.Bool

	mu    sync.Mutex
	known *instance
}

func (m *metadata) call(ctx context.Context, request cloud.Request) (cloud.Reply, error) {
	if err := m.limiter.Wait(ctx); err != nil {
		return cloud.Reply{}, cloud.ReadError{Cause: "timeout", Err: err}
	}
	return m.client.Do(ctx, request)
}

// Sources has one item. The limiter slows it down on a VM that cannot be preempted.
func (m *metadata) Sources() []cloud.Source {
	names := []departure.Source{departure.Spot, departure.ASG, departure.Maintenance, departure.Rebalance}
	return []cloud.Source{{Names: names, Interval: time.Second / callsPerSecondOnSpot, Read: m.notices}}
}

// InstanceID returns the resource ID in lower case, because the cloud controller changes the case of some parts.
func (m *metadata) InstanceID(providerID string) string {
	if path, found := strings.CutPrefix(strings.ToLower(providerID), "azure://"); found {
		return strings.Trim(path, "/")
	}
	return ""
}

func (m *metadata) Identity(ctx context.Context) (cloud.Identity, error) {
	vm, err := m.instance(ctx)
	return vm.Identity, err
}

func (m *metadata) Details(ctx context.Context) (cloud.Details, error) {
	vm, err := m.instance(ctx)
	return vm.Details, err
}

// instance is what the agent keeps of the instance document. None of it changes while the VM runs.
type instance struct {
	cloud.Identity
	cloud.Details
	// name is what events call the VM. In a scale set it is not the host's name: x_1 is the host x000001.
	name string
	// deletedOnEviction is false for the policy Deallocate, under which the VM can be started again.
	deletedOnEviction bool
}

func (m *metadata) instance(ctx context.Context) (instance, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.known != nil {
		return *m.known, nil
	}
	reply, err := m.call(ctx, cloud.Request{Path: instancePath, Query: "api-version=2021-02-01"})
	if err != nil {
		return instance{}, err
	}
	vm, err := parseInstance(reply.Body)
	if err != nil {
		return vm, err
	}
	m.known = &vm
	if vm.PurchaseOption != cloud.Spot {
		m.limiter.SetLimit(callsPerSecond)
	}
	return vm, nil
}

func parseInstance(body []byte) (instance, error) {
	var document struct {
		Compute struct {
			VMID, Name, ResourceID, VMSize, SubscriptionID, Location, Zone, Priority, EvictionPolicy string
			OSProfile                                                                                struct{ ComputerName string }
		}
		Network struct {
			Interface []struct {
				IPv4 struct {
					IPAddress []struct{ PrivateIPAddress, PublicIPAddress string }
				}
			}
		}
	}
	c := &document.Compute
	if json.Unmarshal(body, &document) != nil || c.VMID == "" || c.Name == "" || strings.Trim(c.ResourceID, "/") == "" {
		return instance{}, cloud.Malformed(instancePath, "want JSON with a vmId, a name and a resourceId")
	}
	short := func(text string) string { return fmt.Sprintf("%.253s", text) }
	vm := instance{name: c.Name, deletedOnEviction: strings.EqualFold(c.EvictionPolicy, "Delete")}
	vm.ID, vm.Type, vm.Account, vm.Region = short(c.VMID), short(c.VMSize), short(c.SubscriptionID), short(strings.ToLower(c.Location))
	vm.Path = strings.Trim(strings.ToLower(c.ResourceID), "/")
	if c.Zone != "" {
		vm.Zone = short(vm.Region + "-" + c.Zone) // as in the label topology.kubernetes.io/zone
	}
	vm.PurchaseOption, vm.LocalHostname = cloud.OnDemand, short(c.OSProfile.ComputerName)
	if strings.EqualFold(c.Priority, "Spot") || strings.EqualFold(c.Priority, "Low") {
		vm.PurchaseOption = cloud.Spot
	}
	if nics := document.Network.Interface; len(nics) > 0 && len(nics[0].IPv4.IPAddress) > 0 {
		address := nics[0].IPv4.IPAddress[0]
		vm.PrivateIP, vm.PublicIP = short(address.PrivateIPAddress), short(address.PublicIPAddress)
	}
	return vm, nil
}

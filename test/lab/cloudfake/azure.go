package cloudfake

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"
)

// The paths that Azure knows.
const (
	InstancePath = "/metadata/instance"
	EventsPath   = "/metadata/scheduledevents"
)

// azureLimit is how many requests a VM may make in a second.
const azureLimit = 5

// VM is a member of a uniform scale set.
type VM struct {
	ID, ScaleSet string
	Number       int
	// Priority is "Spot" or "Regular". EvictionPolicy is "Delete" or "Deallocate", or empty for a regular VM.
	Priority, EvictionPolicy string
	// Recommends is set where Azure offers the api-version that has rebalance recommendations.
	Recommends bool
}

// Name is what events call the VM.
func (vm VM) Name() string { return fmt.Sprintf("%s_%d", vm.ScaleSet, vm.Number) }

func (vm VM) resourceID(group string) string {
	return fmt.Sprintf("/subscriptions/8d10da13-8125-4ba9-a717-bf7490507b3d/resourceGroups/%s/providers/Microsoft.Compute/virtualMachineScaleSets/%s/virtualMachines/%d",
		group, vm.ScaleSet, vm.Number)
}

const resourceGroup = "MC_shop_prod_westeurope"

// ProviderID is as the cloud controller writes it, with the resource group in lower case.
func (vm VM) ProviderID() string { return "azure://" + vm.resourceID(strings.ToLower(resourceGroup)) }

// Event is a scheduled event. It has started if NotBefore is zero, and lists the VM alone if Resources is nil.
type Event struct {
	ID, Type  string
	NotBefore time.Time
	Resources []string
}

// Approval is a request to start an event.
type Approval struct {
	EventID string
	At      time.Time
}

// Azure is the Instance Metadata Service of one VM.
type Azure struct {
	server
	vm          VM
	events      []Event
	incarnation int
	approvals   []Approval
	lastSecond  []time.Time
}

// NewAzure starts the service of a spot VM that has no event, on loopback.
func NewAzure(t testing.TB) *Azure {
	a := &Azure{vm: VM{ID: "02aab8a4-74ef-476e-8182-f6d2ba4166a6", ScaleSet: "aks-pool-38041100-vmss", Number: 1, Priority: "Spot", EvictionPolicy: "Delete"}}
	a.listen(t, a.answer)
	return a
}

// VM returns the machine that is served.
func (a *Azure) VM() VM {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.vm
}

// ChangeVM edits the machine.
func (a *Azure) ChangeVM(edit func(*VM)) { a.change(func() { edit(&a.vm) }) }

// SetEvents replaces the list. An event that is over, or cancelled, is just left out.
func (a *Azure) SetEvents(events ...Event) {
	a.change(func() { a.events, a.incarnation = slices.Clone(events), a.incarnation+1 })
}

// Approvals returns those that have come.
func (a *Azure) Approvals() []Approval {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.approvals)
}

type object = map[string]any

func (a *Azure) answer(w http.ResponseWriter, r *http.Request) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.lastSecond = append(slices.DeleteFunc(a.lastSecond, func(t time.Time) bool { return time.Since(t) >= time.Second }), time.Now())

	var body object
	code := http.StatusOK
	version := r.URL.Query().Get("api-version")
	isEvents := r.URL.Path == EventsPath && (version == "2020-07-01" || version == "2024-07-09" && a.vm.Recommends)
	switch {
	case len(a.lastSecond) > azureLimit:
		code, body = http.StatusTooManyRequests, object{"error": "Too many requests"}
	case r.Header.Get("Metadata") != "true" || r.Header.Get("X-Forwarded-For") != "":
		code, body = http.StatusBadRequest, object{"error": "Bad request. Required metadata header not specified"}
	// Older versions lack evictionPolicy and priority.
	case r.URL.Path == InstancePath && version >= "2020-12-01":
		body = a.instance()
	case isEvents && r.Method == http.MethodPost:
		w.WriteHeader(a.approve(r))
		return
	case isEvents:
		body = a.document(version)
	default:
		code, body = http.StatusNotFound, object{"error": "Not found"}
	}
	w.Header().Set("Content-Type", "application/json; charset=utf-8")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(body)
}

func (a *Azure) instance() object {
	vm := a.vm
	return object{
		"compute": object{
			"azEnvironment": "AzurePublicCloud", "location": "WestEurope", "zone": "2", "vmSize": "Standard_D4s_v5",
			"name": vm.Name(), "vmId": vm.ID, "vmScaleSetName": vm.ScaleSet, "resourceId": vm.resourceID(resourceGroup),
			"resourceGroupName": resourceGroup, "subscriptionId": "8d10da13-8125-4ba9-a717-bf7490507b3d",
			"priority": vm.Priority, "evictionPolicy": vm.EvictionPolicy, "platformFaultDomain": "0", "userData": "",
			"osProfile": object{"adminUsername": "azureuser", "computerName": fmt.Sprintf("%s%06d", vm.ScaleSet, vm.Number)},
		},
		"network": object{"interface": []object{{
			"ipv4":       object{"ipAddress": []object{{"privateIpAddress": "10.224.0.5", "publicIpAddress": ""}}},
			"ipv6":       object{"ipAddress": []object{}},
			"macAddress": "0011AAFFBB22",
		}}},
	}
}

func (a *Azure) document(version string) object {
	events := []object{}
	for _, e := range a.events {
		if e.Type == "SpotRebalanceRecommendation" && version < "2024-07-09" {
			continue
		}
		status, notBefore := "Scheduled", e.NotBefore.UTC().Format(http.TimeFormat)
		if e.NotBefore.IsZero() {
			status, notBefore = "Started", ""
		}
		if e.Resources == nil {
			e.Resources = []string{a.vm.Name()}
		}
		events = append(events, object{
			"EventId": e.id(), "EventType": e.Type, "ResourceType": "VirtualMachine", "Resources": e.Resources,
			"EventStatus": status, "NotBefore": notBefore, "Description": "Host server is undergoing maintenance.",
			"EventSource": "Platform", "DurationInSeconds": -1,
		})
	}
	return object{"DocumentIncarnation": a.incarnation, "Events": events}
}

func (e Event) id() string { return cmp.Or(e.ID, "602D9444-D2CD-49C7-8624-8643E7171297") }

// approve starts the events that the request names.
func (a *Azure) approve(r *http.Request) (code int) {
	var body map[string][]map[string]string // unlike a struct, a map holds the keys to their case
	if json.NewDecoder(r.Body).Decode(&body) != nil || len(body["StartRequests"]) == 0 {
		return http.StatusBadRequest
	}
	for _, start := range body["StartRequests"] {
		i := slices.IndexFunc(a.events, func(e Event) bool { return e.id() == start["EventId"] })
		if i < 0 {
			return http.StatusBadRequest
		}
		a.approvals = append(a.approvals, Approval{start["EventId"], time.Now()})
		a.events[i].NotBefore, a.incarnation = time.Time{}, a.incarnation+1
	}
	return http.StatusOK
}

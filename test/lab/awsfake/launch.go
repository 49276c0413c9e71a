package awsfake

import (
	"fmt"
	"math/rand/v2"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/nodesteward/nodesteward/test/lab/imdsfake"
)

// launchRules are what a test can change about LaunchInstances.
type launchRules struct{ noCapacity, keepDesired bool }

// RunOutOfCapacity has LaunchInstances succeed with an error in its reply, and no instance.
func (s *Server) RunOutOfCapacity() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.launches.noCapacity = true
}

// KeepDesired has a launch leave the desired capacity as it is. AWS's documentation does not say which it does.
func (s *Server) KeepDesired() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.launches.keepDesired = true
}

// Desired returns a group's desired capacity.
func (s *Server) Desired(group string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.desired[group]
}

// SetDesired writes it, as an autoscaler does. The stand-in starts and ends nothing for that.
func (s *Server) SetDesired(group string, desired int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.desired[group] = desired
}

// Refill adds an instance in service, as a group does that is below its desired capacity.
func (s *Server) Refill(group, id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.instances[id] = &Instance{Group: group, State: "InService", Zone: imdsfake.Zone}
}

// Members returns the sorted IDs of the instances that are in one of the states.
func (s *Server) Members(states ...string) (ids []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, i := range s.instances {
		if slices.Contains(states, i.State) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// Launched counts the instances that LaunchInstances has started.
func (s *Server) Launched() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.launched)
}

func (s *Server) capacity(g Group, withInstances bool) string {
	desired := s.desired[g.Name]
	parts := []string{
		text("MinSize", strconv.Itoa(g.Min)), text("MaxSize", strconv.Itoa(max(g.Max, desired))), text("DesiredCapacity", strconv.Itoa(desired)),
	}
	if g.WarmPool {
		parts = append(parts, element("WarmPoolConfiguration", text("PoolState", "Stopped")))
	}
	if g.LaunchConfiguration {
		parts = append(parts, text("LaunchConfigurationName", g.Name))
	}
	var members []string
	for id, i := range s.instances {
		if withInstances && i.Group == g.Name {
			members = append(members, element("member", text("InstanceId", id), text("LifecycleState", i.State)))
		}
	}
	return strings.Join(parts, "") + element("Instances", members...)
}

// launch goes as far as "Pending". A group has the zones of its instances.
func (s *Server) launch(form url.Values) (string, *Fault) {
	token, zone := form.Get("ClientToken"), form.Get("AvailabilityZones.member.1")
	g, found := s.groups[form.Get("AutoScalingGroupName")]
	var zones []string
	for _, i := range s.instances {
		zones = append(zones, i.Zone)
	}
	switch {
	case s.launched[token] != "":
	case !found, token == "", form.Get("RequestedCapacity") != "1", !slices.Contains(zones, zone):
		return refuse("ValidationError", "The request is not valid for the group")
	case g.WarmPool, g.LaunchConfiguration:
		return refuse("UnsupportedOperation", "The group does not support LaunchInstances")
	case s.desired[g.Name] >= g.Max:
		return refuse("ValidationError", "The requested capacity exceeds the group's maximum size")
	case s.launches.noCapacity:
		return element("Errors", element("member", text("ErrorCode", "InsufficientInstanceCapacity"), text("ErrorMessage", "none left"))), nil
	default:
		s.launched[token] = fmt.Sprintf("i-0%016x", rand.Uint64())
		s.instances[s.launched[token]] = &Instance{Group: g.Name, State: "Pending", Zone: zone}
		if !s.launches.keepDesired {
			s.desired[g.Name]++
		}
	}
	return element("Instances", element("member", text("AvailabilityZone", zone), texts("InstanceIds", []string{s.launched[token]}))), nil
}

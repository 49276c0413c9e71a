package awsfake

import (
	"cmp"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nodesteward/nodesteward/test/lab/imdsfake"
)

// Group is an Auto Scaling group.
type Group struct {
	Name  string
	Hooks []Hook
	// TargetGroups (ARNs) and Classic (names) are the attached balancers. The stand-in only lists them.
	TargetGroups, Classic []string
	// Overrides are those of a mixed instances policy. Each is an image's ID, or "" if it names none.
	Overrides []string
	// Min and Max bound the desired capacity. With no Max, the group is always at its maximum.
	Min, Max int
	// WarmPool and LaunchConfiguration each rule LaunchInstances out.
	WarmPool, LaunchConfiguration bool
}

// Hook is a lifecycle hook. Its timers are reported, and never run out.
type Hook struct {
	Name      string
	Launching bool
	// Heartbeat is an hour by default, and Limit the smaller of 48 hours and 100 heartbeats.
	Heartbeat, Limit time.Duration
}

// Instance is a member of a group.
type Instance struct {
	Group, State, Zone string
	Protected          bool
	// Pending names the hooks that hold it.
	Pending []string
}

// AddGroup adds or replaces a group, and puts the instances in service in it.
func (s *Server) AddGroup(group Group, instances ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.groups[group.Name] = group
	for _, id := range instances {
		s.instances[id] = &Instance{Group: group.Name, State: "InService", Zone: imdsfake.Zone}
		s.desired[group.Name]++
	}
}

// SetState moves an instance to a lifecycle state, in which the named hooks hold it. When the last of them is
// completed, ":Wait" becomes ":Proceed". The state "" takes the instance out of its group.
func (s *Server) SetState(id, state string, hooks ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if state == "" {
		delete(s.instances, id)
		return
	}
	s.instances[id].State, s.instances[id].Pending = state, slices.Clone(hooks)
}

// Instance returns a copy of an instance, or the zero value.
func (s *Server) Instance(id string) Instance {
	s.mu.Lock()
	defer s.mu.Unlock()
	instance := *cmp.Or(s.instances[id], &Instance{})
	instance.Pending = slices.Clone(instance.Pending)
	return instance
}

func (s *Server) describeInstances(form url.Values) (string, *Fault) {
	var members []string
	for _, id := range listed(form, "InstanceIds", "") {
		if i := s.instances[id]; i != nil {
			members = append(members, element("member", text("InstanceId", id), text("AutoScalingGroupName", i.Group),
				text("AvailabilityZone", i.Zone), text("LifecycleState", i.State), text("ProtectedFromScaleIn", strconv.FormatBool(i.Protected))))
		}
	}
	return s.page(form, "NextToken", "NextToken", "AutoScalingInstances", members)
}

func (s *Server) describeGroups(form url.Values) (string, *Fault) {
	var members []string
	for _, name := range listed(form, "AutoScalingGroupNames", "") {
		if g, found := s.groups[name]; found {
			members = append(members, element("member", text("AutoScalingGroupName", name), s.capacity(g, form.Get("IncludeInstances") != "false"),
				texts("TargetGroupARNs", g.TargetGroups), texts("LoadBalancerNames", g.Classic), mixedInstancesPolicy(g.Overrides)))
		}
	}
	return s.page(form, "NextToken", "NextToken", "AutoScalingGroups", members)
}

func mixedInstancesPolicy(images []string) string {
	if len(images) == 0 {
		return ""
	}
	var overrides []string
	for _, image := range images {
		overrides = append(overrides, element("member", text("ImageId", image)))
	}
	return element("MixedInstancesPolicy", element("LaunchTemplate", element("Overrides", overrides...)))
}

func (s *Server) describeHooks(form url.Values) (string, *Fault) {
	group, found := s.groups[form.Get("AutoScalingGroupName")]
	if !found {
		return refuse("ValidationError", "Group %s not found", form.Get("AutoScalingGroupName"))
	}
	seconds := func(d time.Duration) string { return strconv.Itoa(int(d.Seconds())) }
	var members []string
	for _, hook := range group.Hooks {
		transition := "autoscaling:EC2_INSTANCE_TERMINATING"
		if hook.Launching {
			transition = "autoscaling:EC2_INSTANCE_LAUNCHING"
		}
		heartbeat := cmp.Or(hook.Heartbeat, time.Hour)
		members = append(members, element("member", text("LifecycleHookName", hook.Name), text("LifecycleTransition", transition),
			text("HeartbeatTimeout", seconds(heartbeat)), text("GlobalTimeout", seconds(cmp.Or(hook.Limit, min(48*time.Hour, 100*heartbeat))))))
	}
	return element("LifecycleHooks", members...), nil
}

func (s *Server) heartbeat(form url.Values) (string, *Fault) {
	id, hook := form.Get("InstanceId"), form.Get("LifecycleHookName")
	if i := s.instances[id]; i == nil || i.Group != form.Get("AutoScalingGroupName") || !slices.Contains(i.Pending, hook) {
		return refuse("ValidationError", "No active Lifecycle Action found with instance ID %s and HookName %s", id, hook)
	}
	return "", nil
}

func (s *Server) complete(form url.Values) (string, *Fault) {
	if _, fault := s.heartbeat(form); fault != nil {
		return "", fault
	}
	i := s.instances[form.Get("InstanceId")]
	i.Pending = slices.DeleteFunc(i.Pending, func(hook string) bool {
		return hook == form.Get("LifecycleHookName") || form.Get("LifecycleActionResult") == "ABANDON"
	})
	if len(i.Pending) == 0 {
		i.State = strings.Replace(i.State, ":Wait", ":Proceed", 1)
	}
	return "", nil
}

func (s *Server) protect(form url.Values) (string, *Fault) {
	for _, id := range listed(form, "InstanceIds", "") {
		i := s.instances[id]
		if i == nil || i.Group != form.Get("AutoScalingGroupName") || strings.HasPrefix(i.State, "Warmed:") {
			return refuse("ValidationError", "The instance %s is not part of Auto Scaling group %s.", id, form.Get("AutoScalingGroupName"))
		}
		i.Protected = form.Get("ProtectedFromScaleIn") == "true"
	}
	return "", nil
}

// terminate goes as far as "Terminating". The test takes it from there, with OnCall and SetState.
func (s *Server) terminate(form url.Values) (string, *Fault) {
	i := s.instances[form.Get("InstanceId")]
	if i == nil || i.State != "InService" && i.State != "Standby" && i.State != "Pending" {
		return refuse("ValidationError", "Instance Id not found - No managed instance found for instance ID: %s", form.Get("InstanceId"))
	}
	if form.Get("ShouldDecrementDesiredCapacity") == "true" {
		if s.desired[i.Group] <= s.groups[i.Group].Min {
			return refuse("ValidationError", "Terminating instance without replacement will violate group's min size constraint.")
		}
		s.desired[i.Group]--
	}
	i.State = "Terminating"
	return element("Activity", text("StatusCode", "InProgress")), nil
}

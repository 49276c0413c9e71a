package awsfake

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"time"
)

// defaultPort is the port of every target group, and so of a target that is named without one.
const defaultPort = 80

// Target is an instance or an address in a balancer. A classic balancer's have only an ID.
type Target struct {
	ID   string
	Port int32
	Zone string
	// QUICServerID is set on every target of a QUIC target group, and on no other.
	QUICServerID string
}

type balancer struct {
	name    string
	classic bool
	quic    bool
	delay   time.Duration
	// targets holds when each has finished draining, or zero while it is registered.
	targets map[Target]time.Time
}

// AddTargetGroup adds a target group with a deregistration delay, and returns its ARN.
// Its protocol is QUIC if the first target has a server ID.
func (s *Server) AddTargetGroup(name string, delay time.Duration, targets ...Target) string {
	arn := "arn:aws:elasticloadbalancing:us-east-1:123456789012:targetgroup/" + name + "/0123456789abcdef"
	s.add(arn, &balancer{name: name, delay: delay, quic: len(targets) > 0 && targets[0].QUICServerID != ""}, targets)
	return arn
}

// AddClassic adds a classic balancer with a connection draining timeout.
func (s *Server) AddClassic(name string, delay time.Duration, instances ...string) {
	s.add(name, &balancer{name: name, classic: true, delay: delay}, instanceTargets(instances))
}

func (s *Server) add(key string, b *balancer, targets []Target) {
	s.mu.Lock()
	defer s.mu.Unlock()
	b.targets = map[Target]time.Time{}
	b.register(targets)
	s.balancers[key] = b
}

// Registered returns the targets that get new connections from a target group (by ARN) or a classic balancer, sorted.
func (s *Server) Registered(key string) []Target {
	s.mu.Lock()
	defer s.mu.Unlock()
	b := s.balancers[key]
	return slices.DeleteFunc(b.known(), b.draining)
}

// FinishDraining ends every deregistration delay that is running.
func (s *Server) FinishDraining() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, b := range s.balancers {
		maps.DeleteFunc(b.targets, func(_ Target, end time.Time) bool { return !end.IsZero() })
	}
}

func (b *balancer) draining(t Target) bool { return !b.targets[t].IsZero() }

func (b *balancer) known() []Target {
	maps.DeleteFunc(b.targets, func(_ Target, end time.Time) bool { return !end.IsZero() && !time.Now().Before(end) })
	return slices.SortedFunc(maps.Keys(b.targets), func(x, y Target) int {
		return cmp.Or(cmp.Compare(x.ID, y.ID), cmp.Compare(x.Port, y.Port))
	})
}

func (b *balancer) register(targets []Target) {
	for _, t := range targets {
		if !b.classic {
			t.Port = cmp.Or(t.Port, defaultPort)
		}
		b.targets[t] = time.Time{}
	}
}

// deregister succeeds when nothing matches, as AWS does.
func (b *balancer) deregister(targets []Target) {
	for _, t := range targets {
		if end, found := b.targets[t]; found && end.IsZero() {
			b.targets[t] = time.Now().Add(b.delay)
		}
	}
}

func (s *Server) describeTargetGroups(form url.Values) (string, *Fault) {
	names := listed(form, "Names", "")
	var members []string
	for arn, b := range s.balancers {
		if !b.classic && (len(names) == 0 || slices.Contains(names, b.name)) {
			members = append(members, element("member", text("TargetGroupArn", arn), text("TargetGroupName", b.name)))
		}
	}
	if len(members) < len(names) {
		return refuse("TargetGroupNotFound", "One or more target groups not found")
	}
	return s.page(form, "Marker", "NextMarker", "TargetGroups", members)
}

func (s *Server) withTargetGroup(form url.Values, use func(*balancer, []Target) string) (string, *Fault) {
	b := s.balancers[form.Get("TargetGroupArn")]
	if b == nil || b.classic {
		return refuse("TargetGroupNotFound", "Target groups '%s' not found", form.Get("TargetGroupArn"))
	}
	var targets []Target
	for i, id := range listed(form, "Targets", ".Id") {
		key := memberKey("Targets", i+1)
		port, _ := strconv.ParseInt(form.Get(key+".Port"), 10, 32)
		target := Target{id, cmp.Or(int32(port), defaultPort), form.Get(key + ".AvailabilityZone"), form.Get(key + ".QuicServerId")}
		if b.quic != (target.QUICServerID != "") {
			return refuse("ValidationError", "A QUIC server ID is required for QUIC and TCP_QUIC, and allowed for no other protocol")
		}
		targets = append(targets, target)
	}
	return use(b, targets), nil
}

func (s *Server) describeTargetHealth(form url.Values) (string, *Fault) {
	return s.withTargetGroup(form, func(b *balancer, _ []Target) string {
		var members []string
		for _, t := range b.known() {
			health := text("State", "healthy")
			if b.draining(t) {
				health = text("State", "draining") + text("Reason", "Target.DeregistrationInProgress")
			}
			members = append(members, element("member", element("TargetHealth", health),
				element("Target", text("Id", t.ID), text("Port", strconv.Itoa(int(t.Port))),
					text("AvailabilityZone", t.Zone), text("QuicServerId", t.QUICServerID))))
		}
		return element("TargetHealthDescriptions", members...)
	})
}

func (s *Server) registerTargets(form url.Values) (string, *Fault) {
	return s.withTargetGroup(form, func(b *balancer, targets []Target) string { b.register(targets); return "" })
}

func (s *Server) deregisterTargets(form url.Values) (string, *Fault) {
	return s.withTargetGroup(form, func(b *balancer, targets []Target) string { b.deregister(targets); return "" })
}

func (s *Server) withClassic(form url.Values, use func(*balancer, []Target) string) (string, *Fault) {
	b := s.balancers[form.Get("LoadBalancerName")]
	if b == nil || !b.classic {
		return refuse("LoadBalancerNotFound", "There is no ACTIVE Load Balancer named '%s'", form.Get("LoadBalancerName"))
	}
	return use(b, instanceTargets(listed(form, "Instances", ".InstanceId"))), nil
}

func (s *Server) describeInstanceHealth(form url.Values) (string, *Fault) {
	return s.withClassic(form, func(b *balancer, _ []Target) string {
		var members []string
		for _, t := range b.known() {
			description := "N/A"
			if b.draining(t) {
				description = "Instance deregistration currently in progress."
			}
			members = append(members, element("member", text("InstanceId", t.ID), text("State", "InService"), text("Description", description)))
		}
		return element("InstanceStates", members...)
	})
}

func (s *Server) registerInstances(form url.Values) (string, *Fault) {
	return s.withClassic(form, func(b *balancer, targets []Target) string { b.register(targets); return "" })
}

func (s *Server) deregisterInstances(form url.Values) (string, *Fault) {
	return s.withClassic(form, func(b *balancer, targets []Target) string { b.deregister(targets); return "" })
}

func instanceTargets(ids []string) []Target {
	targets := make([]Target, len(ids))
	for i, id := range ids {
		targets[i].ID = id
	}
	return targets
}

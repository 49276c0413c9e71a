//go:build moto

package aws

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/google/go-cmp/cmp"

	"github.com/nodesteward/nodesteward/internal/cloud"
	"github.com/nodesteward/nodesteward/internal/cloud/aws/asg"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/retry"
)

// TestMoto runs the provider against a stand-in for AWS that others have written.
// moto has no heartbeat or completion of a hook, no state between InService and gone, and no deregistration delay.
func TestMoto(t *testing.T) {
	m := startMoto(t)
	t.Run("group and hook", m.testGroupAndHook)
	t.Run("no group", m.testNoGroup)
	t.Run("protection", m.testProtection)
	t.Run("replacement", m.testReplacement)
	t.Run("attached balancers", m.testAttachedBalancers)
	t.Run("named balancers", m.testNamedBalancers)
	t.Run("deleted balancers", m.testDeletedBalancers)
}

func (m *moto) testGroupAndHook(t *testing.T) {
	m.addGroup(t, "neighbours", nil, nil)
	own, _ := m.addGroup(t, "workers", []string{m.addTargetGroup(t, "workers", elbv2types.TargetTypeEnumInstance)}, nil)
	for name, transition := range map[string]string{"ours": "TERMINATING", "launch": "LAUNCHING"} {
		_, err := m.groups.PutLifecycleHook(t.Context(), &autoscaling.PutLifecycleHookInput{
			AutoScalingGroupName: new("workers"), LifecycleHookName: &name,
			LifecycleTransition: new("autoscaling:EC2_INSTANCE_" + transition), HeartbeatTimeout: sdk.Int32(1800),
		})
		must(t, err)
	}
	group := m.provider(t, own, Config{Hook: "ours"}).Group
	if name, err := group.Name(t.Context()); name != "workers" || err != nil {
		t.Errorf("the group is %q: %v", name, err)
	}
	// moto's limit is always 48 hours. AWS's is that only for a heartbeat timeout as long as this.
	want := departure.Hook{Timeout: departure.Duration(30 * time.Minute), Limit: departure.Duration(48 * time.Hour), Deregisters: true}
	if hook, err := group.Probe(t.Context(), true); hook != want || err != nil {
		t.Errorf("the hook is %+v: %v", hook, err)
	}
	// Had it read any state but one before the hooks, it would be done, or have made a call that moto lacks.
	if done, err := group.Complete(t.Context()); done || err != nil {
		t.Errorf("for an instance in service, the hook is done: %t, %v", done, err)
	}
	if hook, err := m.provider(t, own, Config{Hook: "launch"}).Group.Probe(t.Context(), true); !hook.Missing || !errors.Is(err, asg.ErrNoHook) {
		t.Errorf("a launch hook gives %+v: %v", hook, err)
	}
}

func (m *moto) testNoGroup(t *testing.T) {
	m.addGroup(t, "others", nil, nil)
	err := m.provider(t, "i-0123456789abcdef0", Config{}).Group.Replace(t.Context())
	if !errors.Is(err, retry.ErrPermanent) || !strings.Contains(err.Error(), "in no Auto Scaling group") {
		t.Errorf("got %v", err)
	}
}

func (m *moto) testProtection(t *testing.T) {
	own, other := m.addGroup(t, "protected", nil, nil)
	group := m.provider(t, own, Config{}).Group
	for _, on := range []bool{true, true, false} {
		must(t, group.Protect(t.Context(), on))
		if diff := cmp.Diff(map[string]bool{own: on, other: false}, m.protection(t, "protected")); diff != "" {
			t.Errorf("protection %t (-want +got):\n%s", on, diff)
		}
		if got, err := group.Protected(t.Context()); got != on || err != nil {
			t.Errorf("protection %t reads as %t: %v", on, got, err)
		}
	}
}

func (m *moto) testReplacement(t *testing.T) {
	own, other := m.addGroup(t, "replaced", nil, nil)
	group := m.provider(t, own, Config{Hook: "ours"}).Group
	must(t, group.Replace(t.Context()))
	members := m.protection(t, "replaced")
	_, stays := members[own]
	_, otherStays := members[other]
	if desired := *m.group(t, "replaced").DesiredCapacity; stays || !otherStays || len(members) != 2 || desired != 2 {
		t.Errorf("after the replacement of %s, the group wants %d instances and has %v", own, desired, members)
	}
	if done, err := group.Complete(t.Context()); !done || err != nil {
		t.Errorf("a hook still holds an instance that has left its group: %v", err)
	}
}

func (m *moto) testAttachedBalancers(t *testing.T) {
	arn := m.addTargetGroup(t, "attached", elbv2types.TargetTypeEnumInstance)
	m.addClassic(t, "attached")
	own, other := m.addGroup(t, "attached", []string{arn}, []string{"attached"})
	m.addTargetGroup(t, "not-attached", elbv2types.TargetTypeEnumInstance, own)
	balancers := m.provider(t, own, Config{AttachedBalancers: true}).Balancers

	targets := findTargets(t, balancers,
		departure.Target{Kind: "classic", Balancer: "attached", ID: own},
		departure.Target{Kind: "target-group", Balancer: arn, ID: own, Port: 80})
	// moto does not let go of an instance that a group has put into a classic balancer, as AWS does.
	m.leaveAndReturn(t, balancers, targets[1:], map[string][]string{arn: {other + ":80"}})
}

func (m *moto) testNamedBalancers(t *testing.T) {
	own, other := m.addGroup(t, "named", nil, nil)
	byName := m.addTargetGroup(t, "by-name", elbv2types.TargetTypeEnumInstance, own, other)
	byAddress := m.addTargetGroup(t, "by-address", elbv2types.TargetTypeEnumIp, motoAddress, "172.31.0.70")
	without := m.addTargetGroup(t, "without", elbv2types.TargetTypeEnumInstance, other)
	m.addClassic(t, "named", own, other)
	balancers := m.provider(t, own, Config{TargetGroups: []string{"by-name", byAddress, without}, ClassicBalancers: []string{"named"}}).Balancers

	targets := findTargets(t, balancers,
		departure.Target{Kind: "classic", Balancer: "named", ID: own},
		departure.Target{Kind: "target-group", Balancer: byAddress, ID: motoAddress, Port: 30080},
		departure.Target{Kind: "target-group", Balancer: byName, ID: own, Port: 30080})
	m.leaveAndReturn(t, balancers, targets, map[string][]string{
		"named": {other}, byName: {other + ":30080"}, byAddress: {"172.31.0.70:30080"}, without: {other + ":30080"},
	})
}

func (m *moto) testDeletedBalancers(t *testing.T) {
	own, _ := m.addGroup(t, "deleted", nil, nil)
	arn := m.addTargetGroup(t, "deleted", elbv2types.TargetTypeEnumInstance, own)
	m.addClassic(t, "deleted", own)
	balancers := m.provider(t, own, Config{TargetGroups: []string{"deleted", arn}, ClassicBalancers: []string{"deleted"}}).Balancers
	targets := findTargets(t, balancers,
		departure.Target{Kind: "classic", Balancer: "deleted", ID: own},
		departure.Target{Kind: "target-group", Balancer: arn, ID: own, Port: 30080})

	_, err := m.targetGroups.DeleteTargetGroup(t.Context(), &elbv2.DeleteTargetGroupInput{TargetGroupArn: &arn})
	must(t, err)
	_, err = m.classic.DeleteLoadBalancer(t.Context(), &elb.DeleteLoadBalancerInput{LoadBalancerName: new("deleted")})
	must(t, err)
	if found, err := balancers.Find(t.Context()); len(found) > 0 || !errors.Is(err, retry.ErrPermanent) || strings.Count(err.Error(), "NotFound") != 3 {
		t.Errorf("found %v: %v", found, err)
	}
	if draining, err := balancers.Draining(t.Context(), targets); draining || err != nil {
		t.Errorf("a deleted balancer drains: %t, %v", draining, err)
	}
	// For a deleted classic balancer, moto crashes where AWS answers LoadBalancerNotFound.
	must(t, balancers.Deregister(t.Context(), targets[1:]))
}

func findTargets(t *testing.T, balancers cloud.Balancers, want ...departure.Target) []departure.Target {
	t.Helper()
	found, err := balancers.Find(t.Context())
	must(t, err)
	if diff := cmp.Diff(want, found); diff != "" {
		t.Fatalf("the targets (-want +got):\n%s", diff)
	}
	return found
}

// leaveAndReturn deregisters the targets, wants the balancers to hold just the others, and registers them again.
func (m *moto) leaveAndReturn(t *testing.T, balancers cloud.Balancers, targets []departure.Target, others map[string][]string) {
	t.Helper()
	read := func() map[string][]string {
		registered := map[string][]string{}
		for balancer := range others {
			registered[balancer] = m.registered(t, balancer)
		}
		return registered
	}
	before := read()
	// An agent that restarts does it again. AWS then succeeds, and moto answers InvalidTarget.
	for range 2 {
		must(t, balancers.Deregister(t.Context(), targets))
		if diff := cmp.Diff(others, read()); diff != "" {
			t.Errorf("after deregistering (-want +got):\n%s", diff)
		}
	}
	if draining, err := balancers.Draining(t.Context(), targets); draining || err != nil {
		t.Errorf("the wait goes on for targets that are gone: %t, %v", draining, err)
	}
	if found, err := balancers.Find(t.Context()); err != nil || slices.ContainsFunc(found, func(f departure.Target) bool { return slices.Contains(targets, f) }) {
		t.Errorf("after deregistering, it finds %v: %v", found, err)
	}
	must(t, balancers.Register(t.Context(), targets))
	if diff := cmp.Diff(before, read()); diff != "" {
		t.Errorf("after registering again (-want +got):\n%s", diff)
	}
	// To the agent, this is a balancer that has yet to show a deregistration.
	if draining, err := balancers.Draining(t.Context(), targets); !draining || err != nil {
		t.Errorf("the wait ends while the targets are still listed: %v", err)
	}
}

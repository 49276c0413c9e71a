package asg_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	provider "github.com/nodesteward/nodesteward/internal/cloud"
	"github.com/nodesteward/nodesteward/internal/cloud/aws/asg"
	"github.com/nodesteward/nodesteward/internal/cloud/aws/awsconfig"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/retry"
	"github.com/nodesteward/nodesteward/test/lab/awsfake"
)

const id = "i-0123456789abcdef0"

func setUp(t *testing.T, hook string) (*awsfake.Server, *asg.Group) {
	t.Helper()
	cloud := awsfake.ForTest(t)
	cloud.Setenv(t)
	cloud.PageAwkwardly()
	cloud.AddGroup(awsfake.Group{
		Name: "workers", TargetGroups: []string{"arn:web"}, Classic: []string{"old"},
		Hooks: []awsfake.Hook{{Name: "boot", Launching: true}, {Name: "theirs"}, {Name: "ours", Heartbeat: time.Minute}},
	}, id)
	cfg, err := awsconfig.Load(t.Context(), "", "us-east-1")
	if err != nil {
		t.Fatal(err)
	}
	return cloud, asg.New(func(context.Context) (awsconfig.Instance, error) { return awsconfig.Instance{ID: id, Config: cfg}, nil }, hook)
}

func isPermanent(err error) bool { return errors.Is(err, retry.ErrPermanent) }

func TestName(t *testing.T) {
	cloud, group := setUp(t, "ours")
	cloud.SetState(id, "")
	if _, err := group.Name(t.Context()); !isPermanent(err) {
		t.Errorf("outside a group: %v", err)
	}
	cloud.AddGroup(awsfake.Group{Name: "later"}, id)
	for range 2 {
		if name, err := group.Name(t.Context()); name != "later" || err != nil {
			t.Errorf("got %q, %v", name, err)
		}
		cloud.Fail("", awsfake.Denied())
	}
}

func TestHook(t *testing.T) {
	_, group := setUp(t, "ours")
	if hook, err := group.Hook(t.Context()); err != nil || hook != (asg.Hook{Heartbeat: time.Minute, Limit: 100 * time.Minute}) {
		t.Errorf("got %+v, %v", hook, err)
	}
	for _, name := range []string{"boot", "typo"} {
		_, group := setUp(t, name)
		if _, err := group.Hook(t.Context()); !errors.Is(err, asg.ErrNoHook) || !isPermanent(err) || !strings.Contains(err.Error(), `"ours"`) {
			t.Errorf("%s gives %v", name, err)
		}
	}
}

func TestProbeSeesEachLostPermissionAndKeepsWhatItKnew(t *testing.T) {
	cloud, group := setUp(t, "ours")
	want := departure.Hook{Limit: departure.Duration(100 * time.Minute), Timeout: departure.Duration(time.Minute), Deregisters: true}
	if got, err := group.Probe(t.Context(), true); got != want || err != nil || len(cloud.Calls("RecordLifecycleActionHeartbeat")) > 0 {
		t.Fatalf("got %+v, %v after %v", got, err, cloud.Calls())
	}
	for action, fails := range map[string]bool{
		"DescribeAutoScalingInstances": true, "DescribeLifecycleHooks": true, "RecordLifecycleActionHeartbeat": true, "DescribeAutoScalingGroups": false,
	} {
		cloud.Fail(action, awsfake.Denied())
		if got, err := group.Probe(t.Context(), false); got != want || isPermanent(err) != fails {
			t.Errorf("without %s: got %+v, %v", action, got, err)
		}
		cloud.Fail(action, awsfake.Fault{})
	}
}

func TestHeartbeatAndComplete(t *testing.T) {
	for _, c := range []struct {
		state      string
		held, left []string
		done       bool
		hook       provider.HookState
	}{
		{state: "InService"},
		{state: "Terminating"},
		{state: "Standby"},
		{state: "Some:New:Wait"},
		{state: "Pending:Wait", held: []string{"boot"}, left: []string{"boot"}},
		{state: "Terminating:Wait", held: []string{"theirs", "ours"}, left: []string{"theirs"}, done: true, hook: provider.HookPending},
		{state: "Terminating:Wait", held: []string{"theirs"}, left: []string{"theirs"}, done: true},
		{state: "Warmed:Terminating:Wait", held: []string{"ours"}, done: true, hook: provider.HookPending},
		{state: "Warmed:Pending:Wait", held: []string{"ours"}, done: true, hook: provider.HookPending},
		{state: "Warmed:Pending:Wait", held: []string{"boot"}, left: []string{"boot"}, done: true},
		{state: "Terminating:Proceed", done: true, hook: provider.HookReleased},
		{state: "Pending:Proceed"},
		{state: "ReplacingRootVolume"},
		{state: "ReplacingRootVolume:Wait", held: []string{"ours"}, done: true, hook: provider.HookPending},
		{state: "ReplacingRootVolume:Proceed", done: true, hook: provider.HookReleased},
		{state: "Terminating:Retained", done: true},
		{state: "Warmed:Stopped", done: true},
	} {
		cloud, group := setUp(t, "ours")
		cloud.SetState(id, c.state, c.held...)
		if got, err := group.Heartbeat(t.Context()); got != c.hook || err != nil {
			t.Errorf("%+v: Heartbeat gives %v, %v", c, got, err)
		}
		if done, err := group.Complete(t.Context()); done != c.done || err != nil {
			t.Errorf("%+v: Complete gives %v, %v", c, done, err)
		}
		if left := cloud.Instance(id).Pending; !slices.Equal(left, c.left) {
			t.Errorf("%+v: the hooks left are %v", c, left)
		}
	}
}

func TestAWrongHookIsNeverCompleted(t *testing.T) {
	for _, c := range []struct{ hook, state, held string }{
		{"boot", "Warmed:Pending:Wait", "boot"},
		{"typo", "Terminating:Wait", "ours"},
	} {
		cloud, group := setUp(t, c.hook)
		cloud.SetState(id, c.state, c.held)
		if done, err := group.Complete(t.Context()); done || !errors.Is(err, asg.ErrNoHook) || cloud.Instance(id).State != c.state {
			t.Errorf("%+v: got %v, %v, %+v", c, done, err, cloud.Instance(id))
		}
	}
}

func TestCompleteNeedsOnlyTheName(t *testing.T) {
	cloud, group := setUp(t, "ours")
	if err := group.Prefetch(t.Context(), time.Now().Add(time.Hour)); err != nil {
		t.Fatal(err)
	}
	cloud.Fail("DescribeAutoScalingInstances", awsfake.Denied())
	cloud.Fail("DescribeLifecycleHooks", awsfake.Denied())
	if done, err := group.Complete(t.Context()); done || err != nil {
		t.Errorf("too early: %v, %v", done, err)
	}
	cloud.SetState(id, "Terminating:Wait", "ours")
	cloud.Fail("CompleteLifecycleAction", awsfake.Denied())
	if _, err := group.Complete(t.Context()); !isPermanent(err) || !strings.Contains(err.Error(), "autoscaling:CompleteLifecycleAction") {
		t.Errorf("denied: %v", err)
	}
	cloud.Fail("CompleteLifecycleAction", awsfake.Throttled(1))
	if done, err := group.Complete(t.Context()); !done || err != nil || cloud.Instance(id).State != "Terminating:Proceed" {
		t.Errorf("got %v, %v, %+v", done, err, cloud.Instance(id))
	}
}

func TestReplace(t *testing.T) {
	const terminate = "TerminateInstanceInAutoScalingGroup"
	cloud, group := setUp(t, "")
	for range 2 {
		if err := group.Replace(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	if calls := cloud.Calls(terminate); len(calls) != 1 || calls[0].Form.Get("ShouldDecrementDesiredCapacity") != "false" {
		t.Errorf("calls: %v", calls)
	}
	cloud.SetState(id, "InService")
	cloud.Fail(terminate, awsfake.Fault{Code: "ScalingActivityInProgress"})
	if err := group.Replace(t.Context()); err == nil || isPermanent(err) {
		t.Errorf("a busy group gives %v", err)
	}
	cloud.Fail(terminate, awsfake.Refused("no"))
	if err := group.Replace(t.Context()); !isPermanent(err) {
		t.Errorf("a refusal gives %v", err)
	}
}

func TestProtectionAndBalancers(t *testing.T) {
	_, group := setUp(t, "")
	for _, want := range []bool{true, false} {
		if err := group.Protect(t.Context(), want); err != nil {
			t.Fatal(err)
		}
		if got, err := group.Protected(t.Context()); got != want || err != nil {
			t.Errorf("want %v, got %v, %v", want, got, err)
		}
	}
	groups, classic, err := group.Balancers(t.Context())
	if err != nil || !slices.Equal(groups, []string{"arn:web"}) || !slices.Equal(classic, []string{"old"}) {
		t.Errorf("got %v, %v, %v", groups, classic, err)
	}
}

func TestAHungCallEndsWithItsContext(t *testing.T) {
	cloud, group := setUp(t, "ours")
	ctx, cancel := context.WithCancel(t.Context())
	cloud.Fail("", awsfake.Fault{Hang: true})
	cloud.OnCall(func(awsfake.Call) { cancel() })
	if _, err := group.Complete(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

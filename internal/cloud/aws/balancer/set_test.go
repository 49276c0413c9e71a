package balancer

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/nodesteward/nodesteward/internal/cloud/aws/awsconfig"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/retry"
	"github.com/nodesteward/nodesteward/test/lab/awsfake"
)

const self, peer = "i-self", "i-peer"

func setUp(t *testing.T) (*awsfake.Server, awsconfig.Source) {
	t.Helper()
	cloud := awsfake.ForTest(t)
	cloud.Setenv(t)
	cloud.PageAwkwardly()
	cfg, err := awsconfig.Load(t.Context(), "", "us-east-1")
	must(t, err)
	return cloud, func(context.Context) (awsconfig.Instance, error) {
		return awsconfig.Instance{ID: self, Addresses: []string{"192.0.2.1", "2001:db8::1"}, Config: cfg}, nil
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func TestLeaveAndReturn(t *testing.T) {
	cloud, source := setUp(t)
	web := cloud.AddTargetGroup("web", time.Hour,
		awsfake.Target{ID: self, Port: 30080}, awsfake.Target{ID: self, Port: 30443}, awsfake.Target{ID: peer, Port: 30080})
	ips := cloud.AddTargetGroup("ips", time.Hour, awsfake.Target{ID: "192.0.2.1", Port: 53, Zone: "all"},
		awsfake.Target{ID: "2001:db8:0:0:0:0:0:1", Port: 53}, awsfake.Target{ID: "192.0.2.10", Port: 53})
	cloud.AddClassic("old", time.Hour, self, peer)
	cloud.AddClassic("elsewhere", time.Hour, peer)
	registered := func() [][]awsfake.Target {
		return [][]awsfake.Target{cloud.Registered(web), cloud.Registered(ips), cloud.Registered("old"), cloud.Registered("elsewhere")}
	}
	before := registered()
	set := New(source, Config{
		TargetGroups: []string{"web", ips}, Classic: []string{"elsewhere"},
		Attached: func(context.Context) ([]string, []string, error) { return []string{web}, []string{"old"}, nil },
	})

	targets, err := set.Find(t.Context())
	must(t, err)
	same(t, "targets found", len(targets), 5)
	must(t, set.Deregister(t.Context(), targets))
	same(t, "after leaving", registered(), [][]awsfake.Target{
		{{ID: peer, Port: 30080}}, {{ID: "192.0.2.10", Port: 53}}, {{ID: peer}}, {{ID: peer}},
	})
	again, err := set.Find(t.Context())
	must(t, err)
	same(t, "draining targets found", len(again), 0)

	// A new Set, as after a restart of the agent.
	set = New(source, Config{})
	for _, target := range targets {
		draining, err := set.Draining(t.Context(), []departure.Target{target})
		must(t, err)
		same(t, fmt.Sprint("draining ", target), draining, true)
	}
	cloud.FinishDraining()
	draining, err := set.Draining(t.Context(), targets)
	must(t, err)
	same(t, "draining after the delay", draining, false)

	must(t, set.Register(t.Context(), targets))
	same(t, "after returning", registered(), before)
}

func TestAQUICTargetReturnsWithItsServerID(t *testing.T) {
	cloud, source := setUp(t)
	own := awsfake.Target{ID: self, Port: 443, QUICServerID: "0x00000000000000a1"}
	quic := cloud.AddTargetGroup("quic", 0, own)
	set := New(source, Config{TargetGroups: []string{quic}})
	targets, err := set.Find(t.Context())
	must(t, err)
	must(t, set.Deregister(t.Context(), targets))
	same(t, "targets after leaving", len(cloud.Registered(quic)), 0)
	must(t, set.Register(t.Context(), targets))
	same(t, "after returning", cloud.Registered(quic), []awsfake.Target{own})
}

func TestATargetThatStaysRegisteredIsNotWaitedForLong(t *testing.T) {
	cloud, source := setUp(t)
	web := cloud.AddTargetGroup("web", time.Hour, awsfake.Target{ID: self})
	set := New(source, Config{TargetGroups: []string{web}})
	targets, err := set.Find(t.Context())
	must(t, err)
	must(t, set.Deregister(t.Context(), targets))
	cloud.AddTargetGroup("web", time.Hour, awsfake.Target{ID: self})
	for age, want := range map[time.Duration]bool{-time.Hour: true, settleTime: false} {
		set.left[ref{kindTargetGroup, web}] = time.Now().Add(-age)
		draining, err := set.Draining(t.Context(), targets)
		must(t, err)
		same(t, fmt.Sprint("draining after ", age), draining, want)
	}
}

func TestOneFailureStopsNoOther(t *testing.T) {
	cloud, source := setUp(t)
	web := cloud.AddTargetGroup("web", 0, awsfake.Target{ID: self})
	locked := cloud.AddTargetGroup("locked", 0, awsfake.Target{ID: self})
	config := Config{TargetGroups: []string{"missing", web, locked}, Classic: []string{"gone"}}

	targets, err := New(source, config).Find(t.Context())
	if len(targets) != 2 || !errors.Is(err, retry.ErrPermanent) || !strings.Contains(err.Error(), "missing") || !strings.Contains(err.Error(), "gone") {
		t.Fatalf("got %v, %v", targets, err)
	}
	config.Attached = func(context.Context) ([]string, []string, error) { return nil, nil, errors.New("timeout") }
	set := New(source, config)
	if targets, err = set.Find(t.Context()); len(targets) != 2 || err == nil || errors.Is(err, retry.ErrPermanent) {
		t.Fatalf("with a passing failure too: %v, %v", targets, err)
	}

	denied := awsfake.Denied()
	denied.Only = locked
	cloud.Fail("DeregisterTargets", denied)
	if err := set.Deregister(t.Context(), targets); !errors.Is(err, retry.ErrPermanent) || len(cloud.Registered(web)) > 0 {
		t.Errorf("got %v, with %v left", err, cloud.Registered(web))
	}
	must(t, set.Deregister(t.Context(), []departure.Target{{Kind: kindClassic, Balancer: "gone", ID: self}}))
}

func TestABusyAccountCostsNoMoreCalls(t *testing.T) {
	cloud, source := setUp(t)
	for i := range 500 {
		cloud.AddTargetGroup(fmt.Sprint("group-", i), 0, awsfake.Target{ID: self})
	}
	_, err := New(source, Config{}).Find(t.Context())
	must(t, err)
	same(t, "calls with nothing named", len(cloud.Calls()), 0)

	cloud.Fail("DeregisterTargets", awsfake.Throttled(1))
	set := New(source, Config{TargetGroups: []string{"group-7"}})
	targets, err := set.Find(t.Context())
	must(t, err)
	must(t, set.Deregister(t.Context(), targets))
	same(t, "calls: two pages for the name, the health, and two tries", len(cloud.Calls()), 5)
}

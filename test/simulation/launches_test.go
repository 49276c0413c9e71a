package simulation

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/drain"
	"github.com/nodesteward/nodesteward/internal/cloud"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/fleet"
	"github.com/nodesteward/nodesteward/internal/recovery"
)

// Several launches have each lost their instance, and the group has launched others in their place. Their agents give up together.
func TestFailedLaunchesLeaveTheGroupAtItsOldSize(t *testing.T) {
	explore(t, 10**runs, 0, nil, func(t *testing.T, seed uint64) *stage {
		var g *scalingGroup
		synctest.Test(t, func(t *testing.T) {
			g = &scalingGroup{stage: newStage(seed)}
			g.failLaunches(t.Context(), 2+g.IntN(3))
		})
		g.conclude(t, seed, g.instances)
		return g.stage
	})
}

// scalingGroup is an Auto Scaling group, and the way to the API server. Each call is slow, before and after it takes effect.
type scalingGroup struct {
	cloud.Launcher
	*stage
	instances []string
}

func (g *scalingGroup) failLaunches(ctx context.Context, count int) {
	var old []string
	for i := range count {
		old = append(old, fmt.Sprint("old--", i))
		g.db.nodes.put(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: old[i]}})
		g.instances = append(g.instances, old[i], fmt.Sprint("new--", i))
	}
	before := departure.GroupSize{Desired: count, Instances: fmt.Sprint(old)}
	var agents []func()
	for i, name := range old {
		slots := fleet.New(fleet.Config{Leases: client{g, &g.db}.Leases(namespace), Nodes: client{g, &g.db}.Nodes(), Node: name})
		launch := departure.Launch{Token: name, Group: "workers", Instance: fmt.Sprint("lost-", i), Before: before}
		g.require(slots.NoteLaunch(ctx, launch, name) == nil, "%s has not noted its launch", name)
		controller := drain.New(drain.Config{
			Launcher: g, Launches: unjoined{Slots: slots}, Reporter: reporter{}, Now: time.Now, Log: slog.New(slog.DiscardHandler),
		})
		delay := g.upTo(2 * time.Second)
		agents = append(agents, func() {
			time.Sleep(delay)
			_ = slots.OrphanLaunch(ctx, launch, false) // no call fails here
			for !controller.EndOrphanedLaunches(ctx) && g.age() < 10*time.Minute {
				time.Sleep(time.Second)
			}
		})
	}
	for _, run := range agents {
		g.agents.Go(run)
	}
	g.agents.Wait()
	g.require(slices.Equal(g.instances, old), "the group has %v, and had %v", g.instances, old)
	g.require(len(g.db.leases.items) == 0, "%d Leases are left", len(g.db.leases.items))
}

func (g *scalingGroup) request(ctx context.Context, _ part, _ string, effect func() error) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	slowest := pick(g, 10*time.Millisecond, 100*time.Millisecond, time.Second)
	_ = g.hang(ctx, g.upTo(slowest))
	defer g.hang(ctx, g.upTo(slowest)) //nolint:errcheck // nothing cancels a call here
	return effect()
}

func (*scalingGroup) peek(func()) (lag time.Duration, away bool) { panic("nothing watches here") }

func (g *scalingGroup) Size(ctx context.Context) (size cloud.Size, _ error) {
	err := g.request(ctx, apiServer, "describe", func() error {
		size = cloud.Size{Group: "workers", Desired: len(g.instances), Instances: slices.Clone(g.instances)}
		return nil
	})
	return size, err
}

func (g *scalingGroup) Remove(ctx context.Context, id string) error {
	return g.request(ctx, apiServer, "terminate", func() error {
		g.say("%s is removed from %v", id, slices.Clone(g.instances))
		g.instances = slices.DeleteFunc(g.instances, func(other string) bool { return other == id })
		return nil
	})
}

// unjoined is the cluster's side of launches whose instances have no Node.
type unjoined struct {
	*fleet.Slots
	*recovery.Checker
}

func (unjoined) PodsOn(context.Context, string) ([]*corev1.Pod, error) {
	panic("no new instance has a Node")
}

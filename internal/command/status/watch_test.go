package status

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/fleet"
)

// watched returns the lines of a watch during four changes, with a quiet minute before and after each.
func watched(t *testing.T, format cli.Format) (lines []string) {
	synctest.Test(t, func(t *testing.T) {
		n := healthyNode(t, "a")
		cluster := fake.NewClientset(n, healthyNode(t, "b"))
		nodes, leases := cluster.CoreV1().Nodes(), cluster.CoordinationV1().Leases("system")
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		var out strings.Builder
		ended := make(chan error)
		go func() {
			ended <- Watch{Source: Source{nodes, leases, sourceOf(cluster).Pods}, Format: format, Out: &out, ErrOut: &out}.Run(ctx)
		}()

		time.Sleep(time.Second)
		for _, change := range []func() error{
			func() error {
				departing(t, departure.Plan{Action: departure.Retire, Cause: departure.Spot, Deadline: time.Now().Add(time.Hour + time.Second)}, evicting)(n)
				_, err := nodes.Update(ctx, n, metav1.UpdateOptions{})
				return err
			},
			func() error { return fleet.SetPause(ctx, leases, fleet.Pause{Reason: "x\x1b", Since: time.Now()}) },
			func() error { _, err := fleet.LiftPause(ctx, leases); return err },
			func() error { return nodes.Delete(ctx, "a", metav1.DeleteOptions{}) },
			func() error { stop(); return <-ended },
		} {
			time.Sleep(time.Minute)
			if err := change(); err != nil {
				t.Fatal(err)
			}
		}
		lists := 0
		for _, action := range cluster.Actions() {
			if action.Matches("list", "nodes") {
				lists++
			}
		}
		if lists != 1 {
			t.Errorf("the Nodes were listed %d times", lists)
		}
		lines = strings.Split(strings.TrimSpace(out.String()), "\n")
	})
	return lines
}

func TestWatchWritesOnlyChanges(t *testing.T) {
	const table = 6 // the totals, the verdict, an empty line, the titles and two nodes
	var got []string
	for _, line := range watched(t, cli.Text)[table:] {
		_, change, _ := strings.Cut(line, "  ")
		got = append(got, change)
	}
	want := []string{
		"a  leaving, spot: retire, evict, 3 pods left, deadline in 60m",
		`Fleet  PAUSED 1s ago in namespace system, until nodesteward resume: x\x1b`,
		"Fleet  not paused",
		"a  no longer listed",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if documents := watched(t, cli.JSON); len(documents) != 1+len(want) || !strings.Contains(documents[2], `"pauses":[{"namespace":"system"`) {
		t.Errorf("as JSON:\n%s", strings.Join(documents, "\n"))
	}
}

func TestUnreadLeasesAreNoChange(t *testing.T) {
	whole := Fleet{Time: at(0), Pauses: []Pause{{Namespace: "system"}}, Nodes: []Node{{Name: "gone", State: Deleted, Deleted: at(0)}}}
	var c changes
	var out strings.Builder
	for _, fleet := range []Fleet{whole, {Time: at(0), Incomplete: "timeout", PauseUnknown: "timeout"}, whole} {
		first := c.last == nil
		if out.Reset(); c.write(&out, fleet) != nil || !first && out.Len() > 0 {
			t.Errorf("got %q", &out)
		}
	}
}

//go:build integration

package integration

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/command/status"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/lifespan"
	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/dbusfake"
)

// statusShows waits until the command's output holds all the words.
func statusShows(s *scene, args []string, words ...string) {
	s.t.Helper()
	s.eventually("status", func() error {
		result := s.exec(append([]string{"status", "-n", s.namespace}, args...)...)
		return lab.Want(result.Code == 0 && containsAll(result.Stdout, words...), "want %q in %s", words, result)
	})
}

func TestStatusFollowsANodeAndOutlivesIt(t *testing.T) {
	s := newPrivateScene(t, lab.Options{})
	node := s.node("a")
	one := []string{node.Name}
	statusShows(s, one, "no report")

	node.IMDS.SetLifeCycle("spot")
	node.IMDS.SetLaunched(time.Now().Add(-(9*24 + 12) * time.Hour))
	bus := dbusfake.ForTest(t)
	bus.AddUnit("kubelet.service", dbusfake.Unit{Active: true, OnStop: func() error { node.StopKubelet(); return nil }})
	s.pod("job", lab.Label(lifespan.DefaultRequestLabel, "3"))
	s.pod("held")
	s.budget("held", 1)
	s.agentWith(node, lab.AgentOptions{Bus: bus.Address})
	statusShows(s, one, node.InstanceID, node.IMDS.Identity().InstanceType+" spot", " 9d ", " 4d11h ", " 2d23h ")

	node.IMDS.SetSpot("terminate", time.Now().Add(2*time.Minute))
	statusShows(s, one, "spot: retire", "evict under way", "1 left", "deadline ", s.namespace+"/held: ")

	must(t, s.Client.PolicyV1().PodDisruptionBudgets(s.namespace).Delete(s.ctx, "held", metav1.DeleteOptions{}))
	s.waitNodeDeleted(node)
	statusShows(s, nil, node.Name, "drained, deleted")

	var fleet status.Fleet
	result := s.exec("status", node.Name, "-n", s.namespace, "-o", "json")
	must(t, errors.Join(json.Unmarshal([]byte(result.Stdout), &fleet), lab.Want(len(fleet.Nodes) == 1, "%s", result)))
	if row := fleet.Nodes[0]; row.Deleted.IsZero() || row.Instance != node.InstanceID || row.Departure.Progress.Outcome != departure.Drained || row.Departure.Progress.Evicted != 2 {
		t.Errorf("the record of the deleted node: %s", result)
	}
}

func TestStatusRecordsAreSweptAfterTheirDay(t *testing.T) {
	s := newScene(t)
	leases := s.Client.CoordinationV1().Leases(s.namespace)
	for name, labels := range map[string]map[string]string{
		"expired": {departure.KeepUntilLabel: fmt.Sprint(time.Now().Add(-time.Minute).Unix())},
		"kept":    {departure.KeepUntilLabel: fmt.Sprint(time.Now().Add(time.Hour).Unix())},
		"other":   nil,
	} {
		_, err := leases.Create(s.ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}}, metav1.CreateOptions{})
		must(t, err)
	}
	node := s.node("a")
	teardownAgent(s, node, teardownBus(s, node), "")
	spotNotice(node, 2*time.Minute)
	s.waitNodeDeleted(node)

	s.eventually("the sweep", func() error {
		list, err := leases.List(s.ctx, metav1.ListOptions{LabelSelector: "!nodesteward.dev/history"})
		must(t, err)
		var names []string
		for _, lease := range list.Items {
			names = append(names, lease.Name)
		}
		return lab.Want(slices.Equal(names, []string{departure.DepartedLeasePrefix + node.Name, "kept", "other"}), "the Leases are %v", names)
	})
}

func TestStatusRefusesAnUnknownNode(t *testing.T) {
	s := newScene(t)
	if result := s.exec("status", "no-such-node"); result.Code != 1 || result.Stdout != "" || !containsAll(result.Stderr, `"no-such-node"`) {
		t.Error(result)
	}
	if result := s.exec("status", "no-such-node", "--watch"); result.Code != 1 {
		t.Error(result)
	}
	for _, args := range [][]string{{" "}, {"-l", "a in b"}, {"a", "-l", "b=c"}, {"--watch", "--all"}} {
		if result := s.exec(append([]string{"status"}, args...)...); result.Code != 2 {
			t.Error(args, result)
		}
	}
}

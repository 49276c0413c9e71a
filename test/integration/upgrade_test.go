//go:build integration

package integration

import (
	"encoding/json"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/awsfake"
	"github.com/nodesteward/nodesteward/test/lab/dbusfake"
)

// upgradeSample is a file in testdata/b41775e: what v0.1.0 had written when it was killed in mid-drain.
// It ran with upgradeFlags, on a node with the pod "db".
type upgradeSample struct {
	Taken               time.Time
	Machine             struct{ Namespace, Node, UID, BootID, InstanceID string }
	Labels, Annotations map[string]string
	Unschedulable       bool
	Taints              []corev1.Taint
	Slots               []coordinationv1.Lease
}

// upgradeRecord is spelled out here, so that a change to the product's own type cannot hide from these tests.
type upgradeRecord struct {
	Cause             string
	Started, Deadline time.Time
	Progress          struct {
		Marked  time.Time
		Outcome string
	}
}

var (
	upgradeFlags = []string{"--asg-hook=drain", "--target-group=web"}
	upgradeTime  = regexp.MustCompile(`\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d`)
)

// upgrade is a machine as the release left it: marked, and out of its target group.
type upgrade struct {
	*scene
	node        *lab.Node
	bus         *dbusfake.Bus
	aws         *awsfake.Server
	targetGroup string
	terminate   func()
	released    upgradeRecord
}

// newUpgrade restores a sample, as if it had been taken this long ago. A budget holds the pod, if the sample had it left.
func newUpgrade(t *testing.T, name string, age time.Duration) *upgrade {
	s := newScene(t)
	u := &upgrade{scene: s, node: s.node("a")}
	u.bus = teardownBus(s, u.node)
	u.aws, u.terminate = teardownGroup(s, u.node)
	u.targetGroup = u.aws.AddTargetGroup("web", 0)
	if strings.HasSuffix(name, "-evicting") {
		s.pod("db", lab.Grace(5*time.Second))
		s.budget("db", 1)
	} else {
		u.stopKubelet()
	}

	sample := u.load(name, age)
	must(t, json.Unmarshal([]byte(sample.Annotations["nodesteward.dev/departure"]), &u.released))
	must(t, u.node.Update(s.ctx, func(n *corev1.Node) {
		maps.Copy(n.Labels, sample.Labels)
		n.Annotations, n.Spec.Unschedulable, n.Spec.Taints = sample.Annotations, sample.Unschedulable, sample.Taints
	}))
	for _, slot := range sample.Slots {
		_, err := s.Client.CoordinationV1().Leases(s.namespace).Create(s.ctx, &slot, metav1.CreateOptions{})
		must(t, err)
	}
	return u
}

func (u *upgrade) stopKubelet() {
	u.node.StopKubelet()
	u.bus.AddUnit(teardownUnit, dbusfake.Unit{OnStart: func() error { return u.node.StartKubelet(u.ctx) }})
}

// load changes the sample's names, UIDs and times in its text, which leaves the release's JSON as it was.
func (u *upgrade) load(name string, age time.Duration) (sample upgradeSample) {
	file, err := os.ReadFile("testdata/b41775e/" + name + ".json")
	must(u.t, err)
	var original upgradeSample
	must(u.t, json.Unmarshal(file, &original))

	was, now := original.Machine, u.getNode(u.node)
	text := strings.NewReplacer(was.Node, now.Name, was.Namespace, u.namespace, was.UID, string(now.UID),
		was.BootID, now.Status.NodeInfo.BootID, was.InstanceID, u.node.InstanceID).Replace(string(file))
	shift := time.Since(original.Taken) - age
	text = upgradeTime.ReplaceAllStringFunc(text, func(stamp string) string {
		const layout = "2006-01-02T15:04:05"
		at, err := time.Parse(layout, stamp)
		must(u.t, err)
		return at.Add(shift).Format(layout)
	})
	must(u.t, json.Unmarshal([]byte(text), &sample))
	return sample
}

func (u *upgrade) startAgent() {
	teardownAgent(u.scene, u.node, u.bus, u.aws.URL, upgradeFlags...)
}

// liftBudget lets the pod go, once today's agent has been refused its eviction.
func (u *upgrade) liftBudget() {
	u.eventually("an attempt to evict", func() error {
		tried := slices.ContainsFunc(u.requests(u.node), func(r lab.Request) bool { return r.Resource == "pods/eviction" })
		return lab.Want(tried, "there is none")
	})
	if !u.node.Run("db").Serving() {
		u.t.Error("the pod was signalled while its budget held")
	}
	asgLiftBudget(u.scene, "db")
	u.waitExited(u.node, "db")
}

// waitRetired wants the release's own drain finished. One that began anew would have other times.
func (u *upgrade) waitRetired() {
	u.waitNodeDeleted(u.node)
	lease, err := u.Client.CoordinationV1().Leases(u.namespace).Get(u.ctx, "departed-"+u.node.Name, metav1.GetOptions{})
	must(u.t, err)
	var got upgradeRecord
	must(u.t, json.Unmarshal([]byte(lease.Annotations["nodesteward.dev/departure"]), &got))
	want := u.released
	want.Progress.Outcome = "drained"
	if diff := cmp.Diff(want, got); diff != "" {
		u.t.Errorf("the record (-released +final):\n%s", diff)
	}
	if registered := u.aws.Calls("RegisterTargets"); u.node.KubeletRunning() || len(registered) > 0 {
		u.t.Errorf("the kubelet runs: %v. Targets were registered by %v", u.node.KubeletRunning(), registered)
	}
}

func (u *upgrade) waitUndone() {
	asgWaitInService(u.scene, u.node)
	if got := u.aws.Registered(u.targetGroup); !slices.Equal(got, []awsfake.Target{{ID: u.node.InstanceID, Port: 80}}) {
		u.t.Errorf("the target group holds %v", got)
	}
	if slots := fleetSlots(u.scene); len(slots) > 0 || !u.node.KubeletRunning() {
		u.t.Errorf("the kubelet runs: %v. The slots are %v", u.node.KubeletRunning(), slots)
	}
}

func TestUpgradeFinishesASpotDrainThatTheMetadataNoLongerShows(t *testing.T) {
	u := newUpgrade(t, "spot-evicting", 0)
	u.startAgent()
	u.liftBudget()
	u.waitRetired()
}

func TestUpgradeDeletesTheNodeOfAStoppedKubelet(t *testing.T) {
	u := newUpgrade(t, "spot-stopping-kubelet", 0)
	u.startAgent()
	u.waitRetired()
}

func TestUpgradeFinishesATerminationAndCompletesItsHook(t *testing.T) {
	u := newUpgrade(t, "termination-evicting", time.Minute)
	u.terminate()
	u.startAgent()
	u.eventually("a heartbeat", func() error { return lab.Want(len(u.aws.Calls(asgHeartbeat)) > 0, "there is none") })
	u.liftBudget()
	u.waitRetired()
	if completed := teardownWaitHook(u.scene, u.aws); completed.Before(u.node.KubeletStopped()) {
		t.Errorf("the hook was completed at %v, and the kubelet stopped at %v", completed, u.node.KubeletStopped())
	}
	if slots := fleetSlots(u.scene); len(slots) > 0 {
		t.Errorf("the slot was not released: %v", slots)
	}
}

func TestUpgradeUndoesADrainWhoseMaintenanceWasWithdrawn(t *testing.T) {
	u := newUpgrade(t, "maintenance-evicting", 0)
	u.startAgent()
	u.waitUndone()
	if !u.node.Run("db").Serving() {
		t.Error("the pod was signalled")
	}
}

func TestUpgradeUndoesASpotDrainThatTheMachineOutlived(t *testing.T) {
	u := newUpgrade(t, "spot-stopping-kubelet", 10*time.Minute)
	u.startAgent()
	u.waitUndone()
}

package simulation

import (
	"fmt"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/wake"
)

// world is one machine, its Node and pods, and all that its agent talks to.
type world struct {
	*stage
	setting
	// successorEvery, if set, is how often a pod that another node has moved comes back.
	successorEvery time.Duration

	// The API server's truth, and the copy that the watch has delivered.
	node        *corev1.Node
	pods        []*pod
	attachments map[string]bool
	history     *departure.Record
	seenNode    *corev1.Node
	seenPods    []*corev1.Pod
	changed     wake.Signal

	deployments []*deployment
	// mirrored has the pod from which each one in the database was made.
	mirrored map[string]*corev1.Pod

	agent      *agent
	notices    []*notice
	bootID     int
	booted     time.Time
	clockError atomic.Int64

	kubeletStopped, off          bool
	revival                      *time.Timer
	registered, holdsSlot        bool
	handedOver, lockReleased     bool
	hookPendingAt, lastHeartbeat time.Time

	// goingDown is set from the agent's call for a reboot until the host is up.
	goingDown, rollFailed, rollHalted bool
	reboots                           int

	audit
	records records
}

// setting is what a seed fixes at the start.
type setting struct {
	Policy                                    departure.Policy
	BalancerWait, Linger                      time.Duration
	ControlPlane, Karpenter, Direct, HostHook bool
	AdminCordon, AdminLabel                   bool
	SlotFreeAfter, WatchLag                   time.Duration
	GroupRefuses, Surge                       bool
	// Faults is the chance that a call to a part goes wrong, and Crashes that it kills the agent.
	Faults  map[part]float64
	Crashes float64
	// Slow is how long a dead webhook holds each "evict", "delete" or "patch" before letting it through.
	Slow map[string]time.Duration
	// From SilentFrom, if set, the pod watch delivers nothing. A new agent's first list of pods takes PodListLag.
	SilentFrom, PodListLag time.Duration
	// The API server is away from OutageFrom until OutageUntil, counted from the start.
	OutageFrom, OutageUntil time.Duration
	// The fleet is paused from PauseFrom until PauseUntil.
	PauseFrom, PauseUntil time.Duration
	// WorkloadsBackAfter is when the node's workloads are ready elsewhere. ReadyAfterBoot is how long its Node is not Ready.
	WorkloadsBackAfter, ReadyAfterBoot time.Duration
	RollFailedElsewhere                bool
	// BootShownAfter is how long the kubelet takes to report a new boot.
	BootShownAfter time.Duration
}

type part string

const (
	apiServer part = "api"
	awsAPI    part = "aws"
	dbus      part = "dbus"
	leases    part = "leases"
)

// quietAfter is when faults and notices stop, so that the world can come to rest.
const quietAfter = 45 * time.Minute

func newWorld(seed uint64) *world {
	w := &world{
		stage: newStage(seed), mirrored: map[string]*corev1.Pod{},
		attachments: map[string]bool{}, booted: time.Now().Add(-time.Hour), registered: true,
	}
	w.records.kept, w.db.pods.admit = seed%3 == 0, w.admitPatch
	w.setting = setting{
		Policy: departure.Policy{
			OnSpot: departure.Retire, OnASG: departure.Retire, OnShutdown: departure.Drain,
			OnMaintenance: pick(w, departure.Drain, departure.Drain, departure.Replace),
			OnRebalance:   pick(w, departure.Mark, departure.Cordon, departure.Drain, departure.Replace), RebalanceChosen: true,
			OnExpiry: departure.Replace, MaintenanceLead: 3 * time.Minute, RebalanceTTL: 10 * time.Minute,
			DrainTimeout: pick(w, 2*time.Minute, 2*time.Minute, 3*time.Minute, 16*time.Minute), ASGHook: pick(w, "", "hook", "hook"),
		},
		BalancerWait: pick(w, 0, 30*time.Second), Linger: pick(w, 0, 2*time.Minute),
		ControlPlane: w.chance(0.05), Karpenter: w.chance(0.05), Direct: w.chance(0.5), HostHook: w.chance(0.3),
		AdminCordon: w.chance(0.2), AdminLabel: w.chance(0.2), GroupRefuses: w.chance(0.3),
		SlotFreeAfter: pick(w, 0, 0, 4*time.Minute), WatchLag: pick(w, 0, 0, 300*time.Millisecond),
		Faults: map[part]float64{
			apiServer: pick(w, 0, 0, 0.05, 0.3), awsAPI: pick(w, 0, 0, 0.2, 1), dbus: pick(w, 0, 0, 0.2, 1), leases: pick(w, 0, 0, 0.2, 1),
		},
		Crashes: pick(w, 0, 0, 0.01, 0.05),
	}
	if w.chance(0.2) {
		w.OutageFrom = w.upTo(3 * time.Minute)
		w.OutageUntil = w.OutageFrom + w.upTo(time.Minute)
	}
	if w.chance(0.15) {
		w.Slow = map[string]time.Duration{pick(w, "evict", "delete", "patch"): pick(w, 10*time.Second, 30*time.Second)}
	}
	if w.chance(0.1) {
		w.SilentFrom = 1 + w.upTo(2*time.Minute)
	}
	if w.chance(0.2) {
		w.PauseFrom = w.upTo(4 * time.Minute)
		w.PauseUntil = w.PauseFrom + w.upTo(10*time.Minute)
	}
	w.WorkloadsBackAfter, w.ReadyAfterBoot = pick(w, 0, 0, 4*time.Minute, never), pick(w, 0, time.Minute)
	w.RollFailedElsewhere = w.chance(0.1)
	w.PodListLag, w.Surge = pick(w, 0, 50*time.Millisecond), w.chance(0.9)
	return w
}

// populate adds random pods, and schedules random notices and other writers.
func (w *world) populate() {
	for range w.IntN(6) {
		w.addPod(w.randomPod())
	}
	for range pick(w, 0, 1, 1, 2) {
		w.addDeployment()
	}
	for range pick(w, 0, 1, 1, 1, 1, 1, 1, 2, 2, 3) {
		w.after(w.upTo(2*time.Minute), w.randomNotice)
	}
	w.after(w.upTo(3*time.Minute), w.meddle)
	w.after(w.upTo(3*time.Minute), w.readStatus)
}

// live runs the world until its machine is gone, or all has long been quiet.
func (w *world) live(populate func(*world)) {
	w.mu.Lock()
	w.register()
	populate(w)
	w.addFixtures()
	w.deliver()
	w.after(w.OutageUntil, w.deliver)
	w.after(quietAfter+w.Policy.DrainTimeout+10*time.Minute, func() {
		w.checkBackInService()
		w.end()
	})
	w.startAgent()
	w.mu.Unlock()

	<-w.ended
	w.agents.Wait()
}

func (w *world) end() {
	if w.dead {
		return
	}
	w.killAgent()
	w.close()
}

// die is the machine's end.
func (w *world) die() {
	w.say("the machine is gone")
	w.reach("gone")
	w.end()
}

// reboot takes the machine down and up again. Its pods stay on the API server meanwhile.
func (w *world) reboot() {
	if w.off {
		return
	}
	w.say("the machine goes down")
	w.off = true
	w.killAgent()
	w.disarm()
	w.after(time.Minute, func() {
		w.say("the machine is up")
		w.off, w.goingDown, w.booted = false, false, time.Now()
		w.editNode(func(n *corev1.Node) { n.Status.Conditions = nil })
		w.after(w.ReadyAfterBoot, func() { w.editNode(setNodeReady) })
		w.bootID++
		for _, n := range w.notices {
			n.shown = n.shown && !n.endsWithBoot
		}
		w.startKubelet()
	})
}

func (w *world) startKubelet() {
	w.kubeletStopped = false
	if w.node == nil {
		w.register()
		w.killAgent() // its pod went with the old Node
	}
	w.after(w.BootShownAfter, func() { w.editNode(func(n *corev1.Node) { n.Status.NodeInfo.BootID = fmt.Sprint(w.bootID) }) })
	for _, p := range w.pods {
		w.finish(p)
	}
	w.after(5*time.Second, w.startAgent)
}

func (w *world) disarm() {
	if w.revival != nil {
		w.revival.Stop()
		w.revival = nil
	}
}

// register creates the Node. The admin's marks are on the first one only.
func (w *world) register() {
	w.node = &corev1.Node{ObjectMeta: metav1.ObjectMeta{
		Name: "node", UID: types.UID(fmt.Sprint("node-", w.age())), Labels: map[string]string{},
		Annotations:       map[string]string{"admin": "note"},
		CreationTimestamp: metav1.NewTime(w.start.Add(-time.Hour)),
	}}
	w.node.Status.NodeInfo.BootID = fmt.Sprint(w.bootID)
	setNodeReady(w.node)
	if w.age() > 0 {
		w.AdminCordon, w.AdminLabel = false, false
	}
	w.node.Spec.Unschedulable = w.AdminCordon
	w.node.Status.VolumesAttached = make([]corev1.AttachedVolume, len(w.attachments))
	for label, on := range map[string]bool{
		corev1.LabelNodeExcludeBalancers: w.AdminLabel, "node-role.kubernetes.io/control-plane": w.ControlPlane,
		"karpenter.sh/nodepool": w.Karpenter,
	} {
		if on {
			w.node.Labels[label] = "admin"
		}
	}
}

func (w *world) editNode(change func(*corev1.Node)) {
	if w.node != nil {
		w.node = w.node.DeepCopy()
		change(w.node)
		w.publish()
	}
}

// meddle is another writer.
func (w *world) meddle() {
	w.editNode(func(n *corev1.Node) {
		n.Spec.Taints = append([]corev1.Taint{{Key: "admin", Effect: corev1.TaintEffectNoSchedule}}, n.Spec.Taints...)
	})
	// A pod may be bound directly, past any cordon. One that is bound to a deleted Node never runs.
	if w.chance(0.3) && w.node != nil {
		w.addPod(w.randomPod())
	}
}

func (w *world) apiAway() bool { return w.age() >= w.OutageFrom && w.age() < w.OutageUntil }

func (w *world) watchSilent() bool { return w.SilentFrom > 0 && w.age() >= w.SilentFrom }

// slowest is the longest that a call which succeeds can take.
func (w *world) slowest() time.Duration {
	return max(w.Slow["evict"], w.Slow["delete"], w.Slow["patch"])
}

// publish sends a change down the watch.
func (w *world) publish() {
	w.mirror()
	if w.WatchLag == 0 {
		w.deliver()
	} else {
		w.after(w.WatchLag, w.deliver)
	}
}

func (w *world) deliver() {
	if !w.apiAway() || w.seenNode == nil && w.age() == 0 {
		if w.seenNode = w.node; !w.watchSilent() {
			w.seenPods = w.listPods()
		}
		w.changed.Fire()
	}
}

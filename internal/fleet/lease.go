package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/retry"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/node"
)

const (
	// roleLabel is on every Lease of this package.
	roleLabel     = "nodesteward.dev/fleet"
	roleSlot      = "slot"
	roleFinder    = "scout"
	rolePause     = "pause"
	roleHalt      = "halt"
	roleGroupHalt = "group-halt"
	roleLaunch    = "launch"

	// rollAnnotation holds a roll's ID, on the slots of its nodes and on the Lease that halts it.
	rollAnnotation = "nodesteward.dev/roll"

	// missingAnnotation says what a slot that is handed over still waits for.
	missingAnnotation = "nodesteward.dev/missing"
	// replacedAnnotation names a slot's new Node, if that has been replaced in its turn before the slot was free.
	// Only one machine is then missing for two slots, so this one shares the next new Node.
	replacedAnnotation = "nodesteward.dev/successor-replaced"

	handOverAnnotation = "nodesteward.dev/handed-over"
	// handOverManager writes that annotation alone, so that its managedFields entry
	// holds the time of the hand-over by the API server's clock.
	handOverManager = "nodesteward-hand-over"

	leaseDuration = 90 * time.Second
	renewEvery    = 15 * time.Second
)

type lease = coordinationv1.Lease

// handOver is the value of handOverAnnotation.
type handOver struct {
	Version int       `json:"version"`
	At      time.Time `json:"at"`
	Successor
}

// Group is a group of nodes, by its label. The zero value is the nodes that have none.
type Group struct {
	Label string `json:"groupLabel,omitempty"`
	Name  string `json:"group,omitempty"`
}

// GroupOf goes by the chosen label, or else by the usual ones.
func GroupOf(n *corev1.Node, chosenLabel string) Group {
	label := node.GroupLabel(n, chosenLabel)
	return Group{label, n.Labels[label]}
}

// Successor says what a slot that is handed over waits for.
type Successor struct {
	// Group is the one that a new Node must be in to count. Without one, any counts.
	Group
	// Reboot is set if the node itself will come back, and free the slot. A new Node counts only once that one is gone.
	Reboot bool   `json:"reboot,omitempty"`
	BootID string `json:"bootID,omitempty"`
	// Node is set if the successor was launched first, at the time Launched. No other Node counts then.
	Node     string    `json:"node,omitempty"`
	Launched time.Time `json:"launched,omitzero"`
	// Carried must be back too, and stay so for Settle.
	departure.Carried
	Settle departure.Duration `json:"settle,omitzero"`
	// Timeout, if set, is how long the slot waits. Then its roll and its group are halted, and the slot is freed.
	Timeout departure.Duration `json:"timeout,omitzero"`
	// Automatic is set if nobody asked for the drain. Such a slot waits for a new Node without a limit.
	Automatic bool `json:"automatic,omitempty"`
}

// handOverOf takes an unreadable hand-over for one that any new Node ends.
func handOverOf(l *lease) handOver {
	var stored handOver
	_ = json.Unmarshal([]byte(l.Annotations[handOverAnnotation]), &stored)
	return stored
}

func successorOf(l *lease) Successor { return handOverOf(l).Successor }

func rollOf(l *lease) string { return l.Annotations[rollAnnotation] }

func slotName(index int) string { return "slot-" + strconv.Itoa(index) }

func newLease(name, role string) *lease {
	return &lease{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{roleLabel: role}}}
}

// claim makes node the holder.
func claim(l *lease, node string) {
	now := metav1.NowMicro()
	l.Spec = coordinationv1.LeaseSpec{
		HolderIdentity: &node, AcquireTime: &now, RenewTime: &now,
		LeaseDurationSeconds: new(int32(leaseDuration / time.Second)),
	}
}

func holder(l *lease) string { return ptr.Deref(l.Spec.HolderIdentity, "") }

func duration(l *lease) time.Duration {
	if l.Spec.LeaseDurationSeconds == nil {
		return leaseDuration
	}
	return time.Duration(*l.Spec.LeaseDurationSeconds) * time.Second
}

func isHandedOver(l *lease) bool { return metav1.HasAnnotation(l.ObjectMeta, handOverAnnotation) }

// handedOverAt prefers the API server's clock, because the result is compared with Nodes' creation times.
func handedOverAt(l *lease) time.Time {
	for _, entry := range l.ManagedFields {
		if entry.Manager == handOverManager && entry.Time != nil {
			return entry.Time.Time
		}
	}
	return cmp.Or(handOverOf(l).At, l.CreationTimestamp.Time)
}

// put creates a Lease, or replaces the one of its name.
func put(ctx context.Context, leases kube.Leases, wanted *lease) error {
	return retry.OnError(retry.DefaultRetry, isRace, func() error {
		wanted.ResourceVersion = ""
		current, err := leases.Get(ctx, wanted.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			_, err = leases.Create(ctx, wanted, metav1.CreateOptions{})
		} else if err == nil {
			wanted.ResourceVersion = current.ResourceVersion
			_, err = leases.Update(ctx, wanted, metav1.UpdateOptions{})
		}
		return err
	})
}

// ifUnchanged is the precondition that nobody has written or replaced the Lease since it was read.
func ifUnchanged(l *lease) metav1.DeleteOptions {
	return metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &l.UID, ResourceVersion: &l.ResourceVersion}}
}

// observedVersions holds when this agent first saw each Lease's current resourceVersion.
// Expiry is measured from that, and not from renewTime, because other machines' clocks may be wrong.
type observedVersions map[string]observedVersion

type observedVersion struct {
	version string
	first   time.Time
}

func (s observedVersions) unchangedFor(l *lease) time.Duration {
	if s[l.Name].version != l.ResourceVersion {
		s[l.Name] = observedVersion{l.ResourceVersion, time.Now()}
	}
	return time.Since(s[l.Name].first)
}

// discount takes some time off how long each Lease has been unchanged.
func (s observedVersions) discount(d time.Duration) {
	for name, seen := range s {
		s[name] = observedVersion{seen.version, seen.first.Add(d)}
	}
}

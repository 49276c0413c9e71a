package fleet

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/recovery"
)

const (
	// turnLabel holds when the turn was last written, in Unix seconds.
	turnLabel      = "nodesteward.dev/turn"
	turnAnnotation = "nodesteward.dev/turn"
	// keepTurns is how long a workload that has not recovered counts as one that a drain has harmed.
	keepTurns = 24 * time.Hour
	// staleTurn is the default --surge-timeout, after which the drain that took a turn has given up.
	staleTurn = 10 * time.Minute
)

// Turn is one pod's right to leave its workload short. A workload has one at a time across the fleet, in a Lease.
// It stays until the workload has recovered, so other agents can tell a drain's harm from an earlier fault.
type Turn struct {
	departure.Versioned
	// Workload is its kind, namespace and name.
	Workload string    `json:"workload"`
	Node     string    `json:"node"`
	Pod      string    `json:"pod"`
	PodUID   types.UID `json:"podUID"`
	// Available and Wanted are the workload's counts before the pod left.
	Available int `json:"available"`
	Wanted    int `json:"wanted"`

	lease *lease
}

// ResourceVersion changes with each write.
func (t *Turn) ResourceVersion() string { return t.lease.ResourceVersion }

// Turns keeps the turns in the agents' namespace.
type Turns struct{ Leases kube.Leases }

func turnName(workload types.UID) string {
	return fmt.Sprintf("turn-%.10x", sha256.Sum256([]byte(workload)))
}

// Get returns nil if no pod of the workload has a turn.
func (t Turns) Get(ctx context.Context, workload types.UID) (*Turn, error) {
	l, err := t.Leases.Get(ctx, turnName(workload), metav1.GetOptions{})
	if err != nil {
		return nil, kube.IgnoreNotFound(err)
	}
	if time.Since(l.CreationTimestamp.Time) > keepTurns && time.Since(renewed(l)) > keepTurns {
		return nil, kube.IgnoreNotFound(t.Leases.Delete(ctx, l.Name, ifUnchanged(l)))
	}
	return readTurn(l)
}

func readTurn(l *lease) (*Turn, error) {
	turn := &Turn{lease: l}
	if err := json.Unmarshal([]byte(l.Annotations[turnAnnotation]), turn); err != nil {
		return nil, fmt.Errorf("the Lease %s is unreadable: %w", l.Name, err)
	}
	return turn, nil
}

func renewed(l *lease) time.Time {
	seconds, _ := strconv.ParseInt(l.Labels[turnLabel], 10, 64) // without a time, it counts as old
	return time.Unix(seconds, 0)
}

// Take stores a turn in place of the one that was read, or of none. It fails if another agent has been quicker.
func (t Turns) Take(ctx context.Context, workload types.UID, read *Turn, turn Turn) (*Turn, error) {
	text, err := json.Marshal(turn)
	if err != nil {
		return nil, err
	}
	l := &lease{ObjectMeta: metav1.ObjectMeta{
		Name:        turnName(workload),
		Labels:      map[string]string{turnLabel: strconv.FormatInt(time.Now().Unix(), 10)},
		Annotations: map[string]string{turnAnnotation: string(text)},
	}}
	l.Spec.HolderIdentity, l.Spec.RenewTime = &turn.Node, new(metav1.NowMicro())
	if read == nil {
		turn.lease, err = t.Leases.Create(ctx, l, metav1.CreateOptions{})
	} else {
		// The UID keeps the API server from creating a Lease that has been deleted since.
		l.UID, l.ResourceVersion = read.lease.UID, read.lease.ResourceVersion
		turn.lease, err = t.Leases.Update(ctx, l, metav1.UpdateOptions{})
	}
	if err != nil {
		return nil, err
	}
	return &turn, nil
}

// End deletes a turn, unless another has taken its place.
func (t Turns) End(ctx context.Context, turn *Turn) error {
	if err := t.Leases.Delete(ctx, turn.lease.Name, ifUnchanged(turn.lease)); !apierrors.IsConflict(err) {
		return kube.IgnoreNotFound(err)
	}
	return nil
}

// EndStale deletes the turns that only wait for a workload to recover, and returns those workloads.
func (t Turns) EndStale(ctx context.Context) (workloads []string, _ error) {
	all, err := t.Leases.List(ctx, metav1.ListOptions{LabelSelector: turnLabel})
	if err != nil {
		return nil, fmt.Errorf("read the workloads' turns: %w", err)
	}
	for i := range all.Items {
		l := &all.Items[i]
		if time.Since(renewed(l)) < staleTurn {
			continue
		}
		if err := t.End(ctx, &Turn{lease: l}); err != nil {
			return workloads, err
		}
		if turn, err := readTurn(l); err == nil {
			workloads = append(workloads, turn.Workload)
		}
	}
	return workloads, nil
}

// isMadeGood reports whether a turn's workload has recovered, if these are back.
// A node's turn may be from an earlier drain that gave up, and the later one has then noted fewer pods, or none.
func isMadeGood(l *lease, back []departure.Workload) bool {
	var turn Turn
	_ = json.Unmarshal([]byte(l.Annotations[turnAnnotation]), &turn) // an unreadable one stays until it is too old
	return slices.ContainsFunc(back, func(w departure.Workload) bool {
		return recovery.RefOf(w).String() == turn.Workload && w.Ready >= min(turn.Available, turn.Wanted)
	})
}

// endAll deletes a node's turns for the workloads that are back, and those of any node that are too old to count.
func (t Turns) endAll(ctx context.Context, node string, back []departure.Workload) error {
	all, err := t.Leases.List(ctx, metav1.ListOptions{LabelSelector: turnLabel})
	if err != nil {
		return err
	}
	for i := range all.Items {
		l := &all.Items[i]
		if (holder(l) != node || !isMadeGood(l, back)) && time.Since(renewed(l)) < keepTurns {
			continue
		}
		if err := t.End(ctx, &Turn{lease: l}); err != nil {
			return err
		}
	}
	return nil
}

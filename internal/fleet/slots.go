// Package fleet limits how many nodes drain at once. A slot is a Lease, and the API server's
// conflicts decide between the agents: there is no leader.
package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"github.com/nodesteward/nodesteward/internal/kube"
)

var errLost = errors.New("the slot was deleted, or expired and went to another node")

// ErrHandedOver says that Release has left the slot to its successor.
var ErrHandedOver = errors.New("it is handed over")

// ErrNoSlot says that HandOver has found no slot of this node.
var ErrNoSlot = errors.New("the node has lost its fleet slot, so another may be down by now")

// Config says whose slots these are.
type Config struct {
	Leases   kube.Leases
	Nodes    kube.Nodes
	Node     string
	Limit    Limit
	Recovery Recovery
	Log      *slog.Logger
}

// Slots is this node's view of the fleet's slots. Apart from FreeReplaced, it makes no request while it neither holds nor wants one.
type Slots struct {
	config Config
	// oldestHandOver is nil unless Acquire is waiting and sees a slot that is handed over.
	oldestHandOver atomic.Pointer[time.Time]

	mu           sync.Mutex
	stopRenewing context.CancelFunc
}

// New returns Slots that hold nothing yet.
func New(config Config) *Slots {
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	return &Slots{config: config, stopRenewing: func() {}}
}

// Resume goes on renewing a slot that this node held before a restart. It never takes a new one.
func (s *Slots) Resume(ctx context.Context) error {
	return s.withOwnSlot(ctx, "keep", func(slot *lease) error { return s.resume(ctx, slot) })
}

// Release frees this node's slot, unless it is handed over.
func (s *Slots) Release(ctx context.Context) error {
	s.Close()
	return s.withOwnSlot(ctx, "release", func(slot *lease) error {
		if isHandedOver(slot) {
			return ErrHandedOver
		}
		return s.config.Leases.Delete(ctx, slot.Name, ifUnchanged(slot))
	})
}

// HandOver leaves this node's slot taken, with no need of renewal, until its successor is back with all that it carried.
// It fails if the node has no slot, or with Halted. So a node that it lets pass may go down.
func (s *Slots) HandOver(ctx context.Context, to Successor) error {
	return retry.OnError(retry.DefaultRetry, lostRace, func() error {
		found, err := s.list(ctx)
		i := slices.IndexFunc(found.slots, s.isOwn)
		if err != nil || i < 0 {
			return cmp.Or(err, ErrNoSlot)
		}
		slot := found.slots[i]
		if isHandedOver(slot) {
			return nil
		}
		if err := found.halted(rollOf(slot)); err != nil {
			return err
		}
		if !to.Reboot {
			if err := s.noteReplaced(ctx, found); err != nil {
				return err
			}
		}
		value, err := json.Marshal(handOver{Version: 1, At: time.Now().UTC().Truncate(time.Second), Successor: to})
		if err != nil {
			return err
		}
		metav1.SetMetaDataAnnotation(&slot.ObjectMeta, handOverAnnotation, string(value))
		_, err = s.config.Leases.Update(ctx, slot, metav1.UpdateOptions{FieldManager: handOverManager})
		if err == nil {
			s.Close()
		}
		return err
	})
}

// UndoHandOver undoes HandOver.
func (s *Slots) UndoHandOver(ctx context.Context) error {
	return s.withOwnSlot(ctx, "take back", func(slot *lease) error {
		delete(slot.Annotations, handOverAnnotation)
		return s.resume(ctx, slot)
	})
}

// ReplacementWait is the age of the oldest hand-over that Acquire sees while it waits, or zero.
func (s *Slots) ReplacementWait() time.Duration {
	if at := s.oldestHandOver.Load(); at != nil {
		return max(0, time.Since(*at))
	}
	return 0
}

// Close stops renewing and keeps the Lease, for the next agent on this node to find.
func (s *Slots) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopRenewing()
}

// listing is the fleet's Leases at one moment.
type listing struct {
	// halts are those of rolls.
	slots, halts, groupHalts, launches []*lease
	// finder is nil until a waiter has looked for replacements.
	finder *lease
	paused bool
}

func (s *Slots) list(ctx context.Context) (found listing, err error) {
	all, err := s.config.Leases.List(ctx, metav1.ListOptions{LabelSelector: roleLabel})
	if err != nil {
		return found, err
	}
	for i := range all.Items {
		switch l := &all.Items[i]; l.Labels[roleLabel] {
		case roleSlot:
			found.slots = append(found.slots, l)
		case roleFinder:
			found.finder = l
		case rolePause:
			found.paused = found.paused || pauseOf(l, time.Now()) != nil
		case roleHalt:
			found.halts = append(found.halts, l)
		case roleLaunch:
			found.launches = append(found.launches, l)
		case roleGroupHalt:
			found.groupHalts = append(found.groupHalts, l)
		}
	}
	return found, nil
}

// withOwnSlot calls write with this node's slot, if it has one, and retries after a conflict.
func (s *Slots) withOwnSlot(ctx context.Context, verb string, write func(*lease) error) error {
	err := retry.OnError(retry.DefaultRetry, lostRace, func() error {
		found, err := s.list(ctx)
		for _, slot := range found.slots {
			if s.isOwn(slot) {
				err = errors.Join(err, write(slot))
			}
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("%s the fleet slot: %w", verb, err)
	}
	return nil
}

func (s *Slots) isOwn(l *lease) bool { return holder(l) == s.config.Node }

// free deletes a Lease, unless it has changed since it was listed.
func (s *Slots) free(ctx context.Context, l *lease, message string) error {
	if err := s.config.Leases.Delete(ctx, l.Name, ifUnchanged(l)); kube.IgnoreNotFound(err) != nil {
		return err
	}
	s.config.Log.Info(message, "lease", l.Name, "holder", holder(l))
	return nil
}

func lostRace(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err)
}

// resume renews a slot of this node at once, since a waiter may be about to find it expired, and then regularly.
func (s *Slots) resume(ctx context.Context, slot *lease) error {
	if isHandedOver(slot) {
		return nil
	}
	if err := s.renew(ctx, slot); err != nil {
		return err
	}
	s.startRenewing(ctx, slot.Name)
	return nil
}

func (s *Slots) renew(ctx context.Context, slot *lease) error {
	slot.Spec.RenewTime = new(metav1.NowMicro())
	_, err := s.config.Leases.Update(ctx, slot, metav1.UpdateOptions{})
	return err
}

func (s *Slots) startRenewing(ctx context.Context, name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopRenewing()
	ctx, s.stopRenewing = context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		_ = wait.PollUntilContextCancel(ctx, renewEvery, false, func(ctx context.Context) (done bool, _ error) {
			err := s.renewByName(ctx, name)
			if err != nil && ctx.Err() == nil {
				s.config.Log.Warn("cannot renew the fleet slot", "slot", name, "error", err)
			}
			return errors.Is(err, errLost), nil
		})
	}()
}

func (s *Slots) renewByName(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	slot, err := s.config.Leases.Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err), err == nil && holder(slot) != s.config.Node:
		return errLost
	case err != nil:
		return err
	}
	return s.renew(ctx, slot)
}

package cleanup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/cloud/aws"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/lifespan"
	"github.com/nodesteward/nodesteward/internal/node"
	"github.com/nodesteward/nodesteward/internal/startup"
)

// unmark takes back all that is on the Node itself, in one write.
func (c *Cleaner) unmark(ctx context.Context, work *nodeCleanup) error {
	listed := work.listed
	var outcome nodeCleanup
	change := func(n *corev1.Node) error {
		before := n.DeepCopy()
		outcome = nodeCleanup{listed: listed, entry: Entry{Object: work.entry.Object}}
		if err := errors.Join(c.undoDeparture(n, &outcome), node.RestoreLife(n, c.TaintKey, false)); err != nil {
			return err
		}
		startup.Restore(n)
		outcome.entry.Removed = removed(before, n)
		c.noteLeftovers(before, n, &outcome.entry)
		return nil
	}
	var err error
	if c.DryRun {
		err = change(listed.DeepCopy())
	} else {
		err = node.New(c.API, listed.Name).Update(ctx, change)
	}
	if err == nil {
		*work = outcome
	}
	return err
}

// undoDeparture lets no pod onto a machine that is known to be going. The record then
// stays with the marks, so that a later run still knows which are the agent's.
func (c *Cleaner) undoDeparture(n *corev1.Node, work *nodeCleanup) error {
	entry := &work.entry
	state, unreadable := node.Load(n) // Restore moves an unreadable record aside, and noteLeftovers names it
	r := state.Record
	if r == nil {
		work.inService = unreadable == nil
		return node.Restore(n)
	}
	switch {
	case r.Action < departure.Cordon:
	case aws.Terms(departure.Notice{Source: departure.ASG, Kind: r.TargetState}).Impact == departure.Terminates:
		entry.note("it stays cordoned, since its Auto Scaling group is terminating it")
		return nil
	case r.Deadline.After(time.Now()):
		stays := fmt.Errorf("it stays cordoned for a hard deadline (%s): run cleanup again after %s if the Node is still there",
			r.Cause, r.Deadline.UTC().Format(time.RFC3339))
		// A retired Node goes with its machine. Any other may come back, and no agent will be there to free it.
		if r.Action == departure.Retire || c.DryRun {
			entry.note("%v", stays)
		} else {
			entry.fail(stays)
		}
		return nil
	case !r.Voluntary:
		entry.note("it was leaving (%s), and its machine may still go", r.Cause)
	}
	work.inService, work.toUndo = true, inAWS(r)
	return restore(n, r)
}

func (c *Cleaner) removeConditions(ctx context.Context, work *nodeCleanup) error {
	if !work.inService {
		return nil
	}
	changes := node.ConditionChanges(work.listed, nil)
	if !c.DryRun {
		if err := node.New(c.API, work.listed.Name).PatchConditions(ctx, changes); err != nil {
			return err
		}
	}
	for _, change := range changes {
		work.entry.Removed = append(work.entry.Removed, "condition "+string(change.Type))
	}
	return nil
}

// unprotect removes the Node's note of the protection only after the protection, so that a second run finds it.
func (c *Cleaner) unprotect(ctx context.Context, work *nodeCleanup) error {
	listed, entry := work.listed, &work.entry
	if state, _ := lifespan.Read(listed); !state.Own.ScaleIn {
		return nil
	}
	if !c.DryRun {
		if err := c.AWS.unprotect(ctx, listed); err != nil {
			return fmt.Errorf("instance %s is still protected from scale-in: %w", aws.InstanceID(listed.Spec.ProviderID), err)
		}
		err := node.New(c.API, listed.Name).Update(ctx, func(n *corev1.Node) error { return node.RestoreLife(n, c.TaintKey, true) })
		if err != nil {
			return err
		}
	}
	entry.Removed = append(entry.Removed, "scale-in protection", "annotation "+lifespan.StateAnnotation)
	return nil
}

func removed(before, after *corev1.Node) []string {
	var gone []string
	if before.Spec.Unschedulable && !after.Spec.Unschedulable {
		gone = append(gone, "cordon")
	}
	for _, taint := range before.Spec.Taints {
		if !slices.ContainsFunc(after.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) }) {
			gone = append(gone, "taint "+taint.ToString())
		}
	}
	return slices.Concat(gone, removedKeys("label", before.Labels, after.Labels),
		removedKeys("annotation", before.Annotations, after.Annotations))
}

func removedKeys(kind string, before, after map[string]string) []string {
	var gone []string
	for _, key := range slices.Sorted(maps.Keys(before)) {
		if _, stays := after[key]; !stays {
			gone = append(gone, kind+" "+key)
		}
	}
	return gone
}

// noteLeftovers names what an admin has to decide on or finish.
func (c *Cleaner) noteLeftovers(before, after *corev1.Node, entry *Entry) {
	if slices.ContainsFunc(after.Spec.Taints, func(t corev1.Taint) bool { return t.Key == c.TaintKey }) {
		entry.note("the taint %s stays, since no agent lists it as its own", c.TaintKey)
	}
	if _, err := lifespan.Read(before); err != nil && !errors.Is(err, lifespan.ErrUnpublished) {
		entry.note("any protection from autoscalers stays, since it may be an admin's: %v", err)
	}
	if _, kept := after.Annotations[departure.UnreadableAnnotation]; kept {
		entry.note("a departure's record is unreadable, so any cordon stays; see the annotation %s", departure.UnreadableAnnotation)
	}
}

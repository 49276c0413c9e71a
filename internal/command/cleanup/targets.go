package cleanup

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/node"
)

// restore takes a departure off its Node. What is still to be undone in AWS stays, in
// a record that asks for no mark, where a later run or a new agent finds it.
func restore(n *corev1.Node, record *departure.Record) error {
	left := inAWS(record)
	if err := node.Restore(n); err != nil || left.Nothing() {
		return err
	}
	return node.Mark(n, departure.State{Record: &departure.Record{Started: record.Started, NodeUID: record.NodeUID, ToUndo: left}})
}

func inAWS(r *departure.Record) departure.ToUndo {
	return departure.ToUndo{Targets: r.ToUndo.Targets, Launch: r.ToUndo.Launch}
}

// strikeOff takes what has been undone off that record.
func (c *Cleaner) strikeOff(ctx context.Context, work *nodeCleanup, change func(*departure.ToUndo)) error {
	if !c.DryRun {
		err := node.New(c.API, work.listed.Name).Update(ctx, func(n *corev1.Node) error {
			// Any other record is that of an agent that has started since.
			if state, _ := node.Load(n); state.Record != nil && state.Record.Action == departure.Ignore {
				change(&state.Record.ToUndo)
				return restore(n, state.Record)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	if change(&work.toUndo); work.toUndo.Nothing() {
		work.entry.Removed = append(work.entry.Removed, "annotation "+departure.RecordAnnotation)
	}
	return nil
}

// register puts a node that is in service back into its balancers, and only then takes the targets off their lists.
func (c *Cleaner) register(ctx context.Context, work *nodeCleanup) error {
	if !work.inService {
		return nil
	}
	all := departure.ToUndo{Targets: slices.Clone(work.toUndo.Targets)}
	if work.earlier != nil {
		all.AddTargets(work.earlier.targets)
	}
	done := map[departure.Target]bool{}
	for _, target := range all.Targets {
		done[target] = c.registerTarget(ctx, work, target)
	}
	left := func(targets []departure.Target) []departure.Target {
		return slices.DeleteFunc(slices.Clone(targets), func(t departure.Target) bool { return done[t] })
	}
	if work.earlier != nil {
		work.earlier.targets = left(work.earlier.targets)
	}
	if len(left(work.toUndo.Targets)) == len(work.toUndo.Targets) {
		return nil
	}
	return c.strikeOff(ctx, work, func(u *departure.ToUndo) { u.Targets = left(u.Targets) })
}

func (c *Cleaner) registerTarget(ctx context.Context, work *nodeCleanup, target departure.Target) (done bool) {
	name := target.ID
	if target.Port != 0 {
		name += fmt.Sprint(" on port ", target.Port)
	}
	name += fmt.Sprintf(" with %s %s", target.Kind, target.Balancer)
	if !c.DryRun {
		switch exists, err := c.AWS.register(ctx, work.listed, target); {
		case err != nil:
			work.entry.fail(fmt.Errorf("register %s: %w", name, err))
			return false
		case !exists:
			work.entry.note("%s %s no longer exists, so %s is not registered with it", target.Kind, target.Balancer, target.ID)
			return true
		}
	}
	work.entry.Registered = append(work.entry.Registered, name)
	return true
}

package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/nodesteward/nodesteward/internal/cloud"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/node"
	"github.com/nodesteward/nodesteward/internal/retry"
	"github.com/nodesteward/nodesteward/internal/workload"
)

const (
	// surplusAnswer is how long a new node's agent may take to see that its node is not wanted. It looks less often in a larger cluster.
	surplusAnswer = 6 * time.Minute
	// listedAfter is how long a group may take to list a new instance.
	listedAfter = time.Minute
)

// launchSteps start the new machine while the old one still has its pods and its traffic.
type launchSteps struct {
	*run
	launcher cloud.Launcher
	launches launches
	recovery recoveryChecker
	check    checkStep
}

func (s launchSteps) noted() departure.Launch { return s.record().ToUndo.Launch }

// launch lets the drain go on in the old order if the group or the agent's role allows no other.
func (s launchSteps) launch(ctx context.Context) error {
	err := s.startMachine(ctx)
	if errors.As(err, new(cloud.CannotLaunch)) {
		s.forget(ctx)
		return skip("the instance is terminated first, because " + err.Error())
	}
	if err != nil {
		return fmt.Errorf("no new instance was launched: %w", err)
	}
	return s.waitForNode(ctx)
}

func (s launchSteps) startMachine(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, retryTimeout)
	defer cancel()
	if s.noted().IsZero() {
		if err := s.retry(ctx, "ask whether the group can launch", untilRefused(s.launcher.CanLaunch)); err != nil {
			return err
		}
		s.update(func(record *departure.Record) {
			record.ToUndo.Launch = departure.Launch{For: record.Started, Token: string(uuid.NewUUID()), At: s.now()}
		})
	}
	// Unlike other notes, this one must be stored: without its token, the next agent would launch another.
	if err := s.store.flush(ctx); err != nil {
		return err
	}
	note := func(ctx context.Context) error { return s.launches.NoteLaunch(ctx, s.noted(), false) }
	if err := s.retry(ctx, "note the launch", note); err != nil {
		return err
	}
	if err := s.retry(ctx, "launch an instance", s.learnInstance); err != nil {
		return err
	}
	return s.retry(ctx, "note the launch", note)
}

func untilRefused(call func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		err := call(ctx)
		if errors.As(err, new(cloud.CannotLaunch)) {
			return retry.Permanent(err)
		}
		return err
	}
}

// learnInstance launches the machine, or finds out which an earlier call has launched.
func (s launchSteps) learnInstance(ctx context.Context) error {
	launch := s.noted()
	if launch.Instance != "" || launch.IsZero() {
		return s.cancelled()
	}
	return untilRefused(func(ctx context.Context) error {
		id, err := s.launcher.Launch(ctx, launch.Token)
		s.update(func(record *departure.Record) { record.ToUndo.Launch.Instance = id })
		return cmp.Or(err, s.cancelled())
	})(ctx)
}

// waitForNode waits until the new node takes pods, and has the daemons that this one has.
func (s launchSteps) waitForNode(ctx context.Context) error {
	launch, timeout := s.noted(), cmp.Or(time.Duration(s.ReadyTimeout), s.policy.ReadyTimeout)
	limited, cancel := s.withDeadline(ctx, departure.Later(launch.At.Add(timeout), s.now().Add(minStepTimeout)))
	defer cancel()
	var carried *departure.Carried
	err := retryAndLog(limited, s.log, nodePoll, "look for the new node", func(ctx context.Context) (err error) {
		if carried == nil {
			pods, _ := s.check.node.Pods()
			workloads, err := s.recovery.Note(ctx, slices.DeleteFunc(slices.Clone(pods), workload.IsReplica))
			if err != nil {
				return err
			}
			carried = &departure.Carried{Workloads: workloads}
		}
		if err = s.checkNode(ctx, launch, *carried); isNotYet(err) {
			s.waitFor(departure.ForNewNode, err.Error())
		}
		return err
	})
	if err != nil && !errors.Is(err, retry.ErrPermanent) {
		return fmt.Errorf("after %s, %w", timeout, err)
	}
	return err
}

func (s launchSteps) checkNode(ctx context.Context, launch departure.Launch, carried departure.Carried) error {
	n, err := s.findNode(ctx, launch)
	switch {
	case err != nil:
		return err
	case n == nil:
		if gone, _ := s.hasLeft(ctx, launch); gone {
			return retry.Permanent(fmt.Errorf("the new instance %s has left its group without joining the cluster", launch.Instance))
		}
		return notYet("the new instance " + launch.Instance + " has not joined the cluster")
	}
	s.update(func(record *departure.Record) { record.ToUndo.Launch.Node = n.Name })
	if err := s.launches.Node(ctx, carried, n, launched(launch), 0); err != nil || node.TakesPods(n) {
		return err
	}
	return notYet("the new node " + n.Name + " takes no pods yet")
}

// hasLeft reports whether the new machine has gone from its group, or is on its way out.
func (s launchSteps) hasLeft(ctx context.Context, launch departure.Launch) (bool, error) {
	has, err := s.launcher.Has(ctx, launch.Instance)
	if err == nil && !has && launch.Node == "" && s.now().Sub(launch.At) < listedAfter {
		return false, notYet("the group does not list the new instance yet")
	}
	return err == nil && !has, err
}

// launched is a time before any container of the new machine has started. Those times are in whole seconds.
func launched(launch departure.Launch) time.Time { return launch.At.Add(-time.Second) }

func (s launchSteps) findNode(ctx context.Context, launch departure.Launch) (*corev1.Node, error) {
	var zone string
	if own := s.check.node.Node(); own != nil && launch.Node == "" {
		zone = own.Labels[corev1.LabelTopologyZone]
	}
	return s.launches.FindNode(ctx, launch.Instance, zone)
}

// undo removes the new machine of a replacement that has ended. While another notice drains this node, its pods need that room.
func (s launchSteps) undo(ctx context.Context) {
	if s.noted().IsZero() || s.record().HasLaunched() || s.launcher == nil {
		return
	}
	err := retryAndLog(ctx, s.log, slowBackoff, "find the new instance", s.learnInstance)
	if s.noted().Instance != "" {
		err = s.remove(ctx, s.noted())
	} else if errors.Is(err, retry.ErrPermanent) {
		err = nil // nothing was launched
	}
	if err != nil && ctx.Err() == nil {
		s.reporter.Event(corev1.EventTypeWarning, "UndoFailed", fmt.Sprintf("The new instance %s stays: %s", s.noted().Instance, err))
	}
	s.forget(ctx)
}

// remove ends a machine that serves nothing. Any other is its own agent's to drain first.
func (s launchSteps) remove(ctx context.Context, launch departure.Launch) error {
	var inUse bool
	err := retryAndLog(ctx, s.log, slowBackoff, "remove the new instance", func(ctx context.Context) error {
		gone, err := s.hasLeft(ctx, launch)
		if inUse = false; err != nil || gone {
			return err
		}
		if inUse, err = s.isInUse(ctx, launch); err != nil {
			return err
		}
		if inUse {
			return s.launches.NoteLaunch(ctx, launch, true)
		}
		return s.launcher.Remove(ctx, launch.Instance)
	})
	if err != nil || !inUse {
		return err
	}
	limited, cancel := context.WithTimeout(ctx, surplusAnswer)
	defer cancel()
	return retryAndLog(limited, s.log, nodePoll, "wait for the new node's agent", func(ctx context.Context) error {
		if has, err := s.launches.HasLaunch(ctx, launch.Token); err != nil || !has {
			return err
		}
		if gone, _ := s.hasLeft(ctx, launch); gone {
			return nil
		}
		return notYet("it runs pods, and its agent has not answered")
	})
}

func (s launchSteps) isInUse(ctx context.Context, launch departure.Launch) (bool, error) {
	n, err := s.launches.FindNode(ctx, launch.Instance, "")
	if err != nil || n == nil {
		return false, err
	}
	pods, err := s.launches.PodsOn(ctx, n.Name)
	if err != nil {
		return false, err
	}
	if slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return workload.IsReady(pod) && !workload.BelongsToNode(pod) }) {
		return true, nil
	}
	volumes, err := s.check.api.LocalVolumes(ctx, n)
	return len(volumes) > 0, err
}

func (s launchSteps) forget(ctx context.Context) {
	if launch := s.noted(); !launch.IsZero() {
		end := func(ctx context.Context) error { return s.launches.EndLaunch(ctx, launch.Token) }
		s.retryUndo(ctx, "delete the launch's Lease", end, func(u *departure.ToUndo) { u.Launch = departure.Launch{} })
	}
}

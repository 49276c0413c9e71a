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
	"github.com/nodesteward/nodesteward/internal/fleet"
	"github.com/nodesteward/nodesteward/internal/node"
	"github.com/nodesteward/nodesteward/internal/retry"
	"github.com/nodesteward/nodesteward/internal/wake"
	"github.com/nodesteward/nodesteward/internal/workload"
)

const (
	// listedAfter is how long a group may take to list a new instance.
	listedAfter = time.Minute
	roomPoll    = 5 * time.Second
)

// launchSteps start the new machine while the old one still has its pods and its traffic.
type launchSteps struct {
	*run
	launchUndo
	recovery recoveryChecker
	check    checkStep
}

func (s launchSteps) noted() departure.Launch { return s.record().ToUndo.Launch }

// launch lets the drain go on in the old order if the group or the agent's role allows no other.
// A group in which another launch is under way does allow it, and only lacks the room.
func (s launchSteps) launch(ctx context.Context) error {
	for {
		err := s.startMachine(ctx)
		if err == nil {
			return s.waitForNode(ctx)
		}
		if !errors.As(err, new(cloud.CannotLaunch)) {
			return fmt.Errorf("no new instance was launched: %w", err)
		}
		s.forget(ctx)
		other, unknown := s.roomTakenBy(ctx)
		switch {
		case unknown != nil:
			return fmt.Errorf("no new instance was launched: %w", errors.Join(err, unknown))
		case other == nil:
			return skip("the instance is terminated first, because " + err.Error())
		case !isUnderWay(*other): // its drain may need this node's slot
			return fmt.Errorf("no new instance was launched: %w, until the surplus instance %s has gone", err, other.Instance)
		}
		s.waitFor(departure.ForNewNode, fmt.Sprintf("%s, until %s has been replaced", err, other.Node))
		if !wake.Sleep(ctx, roomPoll) {
			return ctx.Err()
		}
	}
}

// roomTakenBy returns another launch in the group, or nil. It prefers one that is under way.
func (s launchSteps) roomTakenBy(ctx context.Context) (other *fleet.Launch, _ error) {
	ctx, cancel := context.WithTimeout(ctx, retryTimeout)
	defer cancel()
	err := s.retry(ctx, "look for other launches", func(ctx context.Context) error {
		g, err := s.readGroup(ctx)
		if errors.Is(err, retry.ErrPermanent) {
			return nil // a role that may not read the group launches nothing in it
		}
		for _, launch := range g.others {
			if (other == nil || !isUnderWay(*other)) && (isUnderWay(launch) || g.Has(launch.Instance)) {
				other = &launch
			}
		}
		return err
	})
	return other, err
}

func isUnderWay(l fleet.Launch) bool { return !l.Surplus && !l.IsOrphan() }

func (s launchSteps) startMachine(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, retryTimeout)
	defer cancel()
	if s.noted().IsZero() {
		began := s.now()
		prepare := untilRefused(func(ctx context.Context) error { return s.prepare(ctx, began) })
		if err := s.retry(ctx, "ask whether the group can launch", prepare); err != nil {
			return err
		}
	}
	// Unlike other notes, this one must be stored: without its token, the next agent would launch another.
	if err := s.store.flush(ctx); err != nil {
		return err
	}
	note := func(ctx context.Context) error { return s.launches.NoteLaunch(ctx, s.noted(), s.record().InstanceID) }
	if err := s.retry(ctx, "note the launch", note); err != nil {
		return err
	}
	if err := s.retry(ctx, "launch an instance", s.learnInstance); err != nil {
		return err
	}
	return s.retry(ctx, "note the launch", note)
}

// prepare notes the size to which the group has to return.
func (s launchSteps) prepare(ctx context.Context, began time.Time) error {
	if err := s.endOrphans(ctx); err != nil && !isNotYet(err) && !errors.Is(err, retry.ErrPermanent) {
		return err
	}
	if err := s.launcher.CanLaunch(ctx); err != nil {
		return err
	}
	g, err := s.readGroup(ctx)
	if err != nil {
		return err
	}
	if g.isChanging() && s.now().Sub(began) < listedAfter {
		return errChanging
	}
	s.update(func(record *departure.Record) {
		record.ToUndo.Launch = departure.Launch{
			For: record.Started, Token: string(uuid.NewUUID()), At: s.now(), Group: g.Group, Before: g.withoutOthers(),
		}
	})
	return nil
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
	timeout := cmp.Or(time.Duration(s.ReadyTimeout), s.policy.ReadyTimeout)
	limited, cancel := s.withDeadline(ctx, departure.Later(s.noted().At.Add(timeout), s.now().Add(minStepTimeout)))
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
		if err = s.checkNode(ctx, s.noted(), *carried); isNotYet(err) {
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
		if size, err := s.launcher.Size(ctx); err == nil && s.hasLeft(size, launch) {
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
func (s launchSteps) hasLeft(size cloud.Size, launch departure.Launch) bool {
	return !size.Has(launch.Instance) && (launch.Node != "" || s.now().Sub(launch.At) >= listedAfter)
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

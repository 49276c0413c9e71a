package drain

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/departure"
)

// finishSteps delete the Node, and keep its record.
type finishSteps struct {
	*run
	node      ownNode
	departed  departed
	recovered <-chan struct{}
}

func (s finishSteps) flushNotifications(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, shortWait)
	defer cancel()
	s.reporter.Flush(ctx)
	return nil
}

func (s finishSteps) deleteNode(ctx context.Context) error {
	if s.result(departure.StepKubelet) != nil {
		return skip("the kubelet was not seen stopped, and would register the Node again")
	}
	ctx, cancel := s.withStepTimeout(ctx, deleteNodeTimeout)
	defer cancel()
	// Saving overwrites the record of an earlier Node, which may list targets to register again.
	select {
	case <-s.recovered:
	case <-ctx.Done():
		return fmt.Errorf("the record of an earlier Node is still unread: %w", ctx.Err())
	}
	if len(s.record().ToUndo.Targets) == 0 {
		s.withShortWait(ctx, "keep the record in a Lease", s.saveDeparted)
	} else if err := s.retry(ctx, "keep the record in a Lease", s.saveDeparted); err != nil {
		return fmt.Errorf("the Node holds the only note of the balancers that it left: %w", err)
	}
	return s.retry(ctx, "delete the Node", func(ctx context.Context) error { return s.node.Delete(ctx, types.UID(s.nodeUID)) })
}

func (s finishSteps) save(ctx context.Context) error {
	err := s.commit(ctx, func(record *departure.Record) { record.Progress.Step, record.Progress.Finished = "", s.now() })
	if err == nil && s.Action == departure.Retire && s.done(departure.StepDelete) {
		s.withShortWait(ctx, "keep the record in a Lease", s.saveDeparted)
	}
	return err
}

func (s finishSteps) saveDeparted(ctx context.Context) error {
	record := s.record()
	if err := s.cancelled(); err != nil {
		return err
	}
	return s.departed.Save(ctx, record)
}

package drain

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/cloud"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/wake"
)

// wholeNode stands for the pod in a blocker that is about no pod.
const wholeNode = "(node)"

// checkStep keeps a voluntary drain from touching a node that someone has asked to be left alone.
// It does not ask about budgets, because an operator may open one only once it sees the cordon or an eviction.
type checkStep struct {
	*run
	node  ownNode
	group cloud.Group
}

func (s checkStep) waitUntilUnprotected(ctx context.Context) error {
	if !s.waiting() {
		return nil
	}
	if err := s.checkGroup(ctx); err != nil {
		return err
	}
	for blockers := s.blockers(); len(blockers) > 0; blockers = s.blockers() {
		s.update(func(record *departure.Record) {
			p := &record.Progress
			if p.Waiting != departure.Blocked {
				s.reporter.Event(corev1.EventTypeWarning, "DrainBlocked", "The drain does not start: "+eviction.FirstFew(blockers))
			}
			s.startTimeout(p)
			p.Waiting = departure.Blocked
			p.SetBlockers(blockers)
		})
		if left := s.until(s.cutoff()); left <= 0 || !wake.Sleep(ctx, min(localPoll, left)) {
			return errors.New("still blocked after --drain-timeout: " + eviction.FirstFew(blockers))
		}
	}
	return nil
}

// checkGroup finds out before the drain that there is no group to ask for a replacement.
func (s checkStep) checkGroup(ctx context.Context) error {
	if s.Action != departure.Replace {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, s.policy.DrainTimeout)
	defer cancel()
	err := s.retry(ctx, "find the instance's group", func(ctx context.Context) error {
		_, err := s.group.Name(ctx)
		return err
	})
	if err != nil {
		return fmt.Errorf("the instance cannot be replaced: %w", err)
	}
	return nil
}

func (s checkStep) blockers() (blockers []departure.Blocker) {
	pods, known := s.node.Pods()
	if n := s.node.Node(); !known || n == nil {
		return []departure.Blocker{{Pod: wholeNode, Reason: "its pods cannot be read"}}
	} else if reason := s.rules.NodeProtection(n).String(); reason != "" {
		return []departure.Blocker{{Pod: wholeNode, Reason: reason}}
	}
	leaving, _ := s.rules.Leaving(pods)
	for _, pod := range leaving {
		if reason := s.rules.Protection(pod, s.now()).String(); reason != "" && pod.DeletionTimestamp == nil {
			blockers = append(blockers, departure.Blocker{Pod: eviction.Name(pod), Reason: reason})
		}
	}
	departure.SortBlockers(blockers)
	return blockers
}

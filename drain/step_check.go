package drain

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/cloud"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/wake"
)

// requestCheckTimeout is short, because a person waits to hear that a request cannot be carried out.
const requestCheckTimeout = 2 * time.Minute

// wholeNode stands for the pod in a blocker that is about no pod.
const wholeNode = "(node)"

// checkStep keeps a voluntary drain from touching a node that someone has asked to be left alone.
// It does not ask about budgets, because an operator may open one only once it sees the cordon or an eviction.
type checkStep struct {
	*run
	node  ownNode
	group cloud.Group
	host  host
}

func (s checkStep) waitUntilUnprotected(ctx context.Context) error {
	if !s.waiting() {
		return nil
	}
	if err := s.checkAction(ctx); err != nil {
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

// checkAction finds out before the drain that there is no group to ask for a replacement, or that the host will not reboot.
func (s checkStep) checkAction(ctx context.Context) error {
	timeout := s.policy.DrainTimeout
	if s.Request != "" {
		timeout = min(timeout, requestCheckTimeout)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	switch s.Action {
	case departure.Replace:
		if err := s.retry(ctx, "find the instance's group", func(ctx context.Context) error {
			_, err := s.group.Name(ctx)
			return err
		}); err != nil {
			return fmt.Errorf("the instance cannot be replaced: %w", err)
		}
	case departure.Reboot:
		if err := s.retry(ctx, "ask whether the host can reboot", s.host.CanReboot); err != nil {
			return fmt.Errorf("the host cannot be rebooted: %w", err)
		}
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

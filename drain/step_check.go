package drain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/cloud"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/wake"
)

const (
	// wholeNode stands for the pod in a blocker that is about no pod.
	wholeNode      = "(node)"
	parallelChecks = 16
)

// checkStep keeps a voluntary drain from starting while it is known that it could not finish.
type checkStep struct {
	*run
	node  ownNode
	pods  podAPI
	group cloud.Group
}

func (s checkStep) waitUntilUnblocked(ctx context.Context) error {
	var blockers []departure.Blocker
	for pause := blockerPoll.Pauses(); s.waiting(); {
		if err := s.checkGroup(ctx); err != nil {
			return err
		}
		// Only the pods that blocked are tried again, and then all of them once more.
		if blockers != nil {
			blockers = s.blockers(ctx, blockers)
		}
		if blockers == nil {
			if blockers = s.blockers(ctx, nil); blockers == nil {
				break
			}
		}
		s.update(func(record *departure.Record) {
			p := &record.Progress
			if p.Waiting != departure.Blocked {
				s.reporter.Event(corev1.EventTypeWarning, "DrainBlocked", "The drain does not start: "+eviction.FirstFew(blockers))
			}
			s.startTimeout(p)
			p.Waiting = departure.Blocked
			p.SetBlockers(blockers)
		})
		if left := s.until(s.cutoff()); left <= 0 || !wake.Sleep(ctx, min(pause(), left)) {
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

// blockers returns what would hold a voluntary drain now. Given earlier blockers, it looks at those pods only.
func (s checkStep) blockers(ctx context.Context, earlier []departure.Blocker) (blockers []departure.Blocker) {
	pods, known := s.node.Pods()
	if n := s.node.Node(); !known || n == nil {
		return []departure.Blocker{{Pod: wholeNode, Reason: "its pods cannot be read"}}
	} else if eviction.NodeProtected(n) {
		return []departure.Blocker{{Pod: wholeNode, Reason: "it is annotated " + departure.DoNotDisruptAnnotation}}
	}

	var mu sync.Mutex
	var checks errgroup.Group
	checks.SetLimit(parallelChecks)
	leaving, _ := s.rules.Leaving(pods)
	for _, pod := range leaving {
		wanted := earlier == nil || slices.ContainsFunc(earlier, func(b departure.Blocker) bool { return b.Pod == eviction.Name(pod) })
		if !wanted || pod.DeletionTimestamp != nil {
			continue
		}
		checks.Go(func() error {
			if reason := s.whyBlocked(ctx, pod); reason != "" {
				mu.Lock()
				defer mu.Unlock()
				blockers = append(blockers, departure.Blocker{Pod: eviction.Name(pod), Reason: reason})
			}
			return nil
		})
	}
	_ = checks.Wait()
	departure.SortBlockers(blockers)
	return blockers
}

func (s checkStep) whyBlocked(ctx context.Context, pod *corev1.Pod) string {
	if reason := s.rules.Protection(pod, s.now()).String(); reason != "" {
		return reason
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := s.pods.TryEvict(ctx, pod); err != nil {
		if refusal := eviction.Explain(err); !refusal.Gone && !refusal.Futile {
			return refusal.Reason
		}
	}
	return ""
}

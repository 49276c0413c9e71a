// Package balancer takes this node out of named AWS load balancers, and puts it back.
// It never lists the account's balancers: all nodes and controllers share one small API allowance.
package balancer

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nodesteward/nodesteward/internal/cloud/aws/awsconfig"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/retry"
)

const (
	kindTargetGroup = "target-group"
	kindClassic     = "classic"

	parallelCalls = 8
	// settleTime is how long a describe call may go on showing a target as it was before its deregistration.
	settleTime = 15 * time.Second
)

// Config names the balancers.
type Config struct {
	TargetGroups []string // ARNs or names
	Classic      []string
	// Attached, if set, names more of them at the time of the drain.
	Attached func(context.Context) (targetGroups, classic []string, err error)
}

// Set is the balancers that may hold this node. A failure of one never stops the work on the others,
// and an error is permanent only if all its parts are.
type Set struct {
	source awsconfig.Source
	config Config

	mu   sync.Mutex
	left map[ref]time.Time // when each was left
}

// ref is one balancer.
type ref struct{ kind, name string }

// registration is a target that a balancer still knows.
type registration struct {
	departure.Target
	draining bool
}

// api is one generation of Elastic Load Balancing.
type api interface {
	describe(ctx context.Context, balancer string) ([]registration, error)
	deregister(ctx context.Context, balancer string, targets []departure.Target) error
	register(ctx context.Context, balancer string, targets []departure.Target) error
}

// New returns the balancers that config names.
func New(source awsconfig.Source, config Config) *Set {
	return &Set{source: source, config: config, left: map[ref]time.Time{}}
}

// Find returns this node's targets that are registered and not draining. With an error, it returns those it found.
func (s *Set) Find(ctx context.Context) ([]departure.Target, error) {
	groups, classic := s.config.TargetGroups, s.config.Classic
	var attachedErr error
	if s.config.Attached != nil {
		var moreGroups, moreClassic []string
		moreGroups, moreClassic, attachedErr = s.config.Attached(ctx)
		groups, classic = slices.Concat(groups, moreGroups), slices.Concat(classic, moreClassic)
	}
	balancers := map[ref][]departure.Target{}
	for _, name := range groups {
		balancers[ref{kindTargetGroup, name}] = nil
	}
	for _, name := range classic {
		balancers[ref{kindClassic, name}] = nil
	}

	var mu sync.Mutex
	var found []departure.Target
	err := s.each(ctx, balancers, func(elb api, b ref, _ []departure.Target) error {
		registrations, err := elb.describe(ctx, b.name)
		mu.Lock()
		defer mu.Unlock()
		for _, r := range registrations {
			if !r.draining {
				found = append(found, r.Target)
			}
		}
		return err
	})
	slices.SortFunc(found, func(a, b departure.Target) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Balancer, b.Balancer),
			cmp.Compare(a.ID, b.ID), cmp.Compare(a.Port, b.Port))
	})
	// A target group may be named twice: by name and by ARN.
	return slices.Compact(found), join(attachedErr, err)
}

// Deregister removes the targets. One that is gone already is no error.
func (s *Set) Deregister(ctx context.Context, targets []departure.Target) error {
	return s.each(ctx, byBalancer(targets), func(elb api, b ref, targets []departure.Target) error {
		err := elb.deregister(ctx, b.name, targets)
		if err == nil {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.left[b] = time.Now()
		}
		return ignoreGone(err)
	})
}

// Register puts the targets back.
func (s *Set) Register(ctx context.Context, targets []departure.Target) error {
	return s.each(ctx, byBalancer(targets), func(elb api, b ref, targets []departure.Target) error {
		return elb.register(ctx, b.name, targets)
	})
}

// Draining reports whether a balancer is still draining one of the targets. A target that could not be
// removed, or that someone registered again, is not draining: waiting for it would never end.
func (s *Set) Draining(ctx context.Context, targets []departure.Target) (bool, error) {
	var draining atomic.Bool
	err := s.each(ctx, byBalancer(targets), func(elb api, b ref, targets []departure.Target) error {
		registrations, err := elb.describe(ctx, b.name)
		for _, r := range registrations {
			if slices.Contains(targets, r.Target) && (r.draining || s.justLeft(b)) {
				draining.Store(true)
			}
		}
		return ignoreGone(err)
	})
	return draining.Load(), err
}

func (s *Set) justLeft(b ref) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Since(s.left[b]) < settleTime
}

func (s *Set) each(ctx context.Context, balancers map[ref][]departure.Target, do func(api, ref, []departure.Target) error) error {
	if len(balancers) == 0 {
		return nil
	}
	instance, err := s.source(ctx)
	if err != nil {
		return err
	}
	errs := make([]error, len(balancers))
	var calls errgroup.Group
	calls.SetLimit(parallelCalls)
	next := 0
	for b, targets := range balancers {
		result := &errs[next]
		next++
		calls.Go(func() error {
			if b.kind == kindClassic {
				*result = do(newClassic(instance), b, targets)
			} else {
				*result = do(newTargetGroups(instance), b, targets)
			}
			return nil
		})
	}
	_ = calls.Wait()
	return join(errs...)
}

func byBalancer(targets []departure.Target) map[ref][]departure.Target {
	balancers := map[ref][]departure.Target{}
	for _, t := range targets {
		b := ref{t.Kind, t.Balancer}
		balancers[b] = append(balancers[b], t)
	}
	return balancers
}

// Deleted reports whether a call about one balancer failed because there is no such balancer.
func Deleted(err error) bool {
	code := awsconfig.Code(err)
	return code == "TargetGroupNotFound" || code == "LoadBalancerNotFound"
}

func ignoreGone(err error) error {
	if code := awsconfig.Code(err); Deleted(err) || code == "InvalidTarget" || code == "InvalidInstance" {
		return nil
	}
	return err
}

// join is errors.Join in a stable order, except that the result is permanent only if every part is.
func join(errs ...error) error {
	errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	slices.SortFunc(errs, func(a, b error) int { return cmp.Compare(a.Error(), b.Error()) })
	if slices.ContainsFunc(errs, func(err error) bool { return !errors.Is(err, retry.ErrPermanent) }) {
		for i, err := range errs {
			if errors.Is(err, retry.ErrPermanent) {
				errs[i] = errors.New(err.Error())
			}
		}
	}
	return errors.Join(errs...)
}

// Package asg talks to this instance's Auto Scaling group, about only this instance and the one that is to replace it.
package asg

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/nodesteward/nodesteward/internal/cloud/aws/awsconfig"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/retry"
)

var errNoGroup = errors.New("in no Auto Scaling group")

// Group is the group that this instance belongs to. It is safe for concurrent use.
type Group struct {
	source awsconfig.Source
	hook   string

	mu   sync.Mutex
	name string
	// state is the instance's last known, or "".
	state state
	// probed and replacesRootVolumes are what Probe last found.
	probed              departure.Hook
	replacesRootVolumes bool
}

// New returns the group of source's instance. hook names the only lifecycle hook that it touches.
func New(source awsconfig.Source, hook string) *Group {
	return &Group{source: source, hook: hook}
}

// session is what every call needs.
type session struct {
	api      *autoscaling.Client
	instance string
	group    string
}

// member is the group's view of the instance.
type member struct {
	state     state
	protected bool
	zone      string
}

func (g *Group) connect(ctx context.Context) (session, error) {
	instance, err := g.source(ctx)
	if err != nil {
		return session{}, err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return session{api: autoscaling.NewFromConfig(instance.Config), instance: instance.ID, group: g.name}, nil
}

func (g *Group) remember(change func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	change()
}

// named returns a session that knows the group's name, asking for it only the first time.
func (g *Group) named(ctx context.Context) (session, error) {
	s, err := g.connect(ctx)
	if err == nil && s.group == "" {
		s, _, err = g.describe(ctx)
	}
	return s, err
}

// describe asks for the instance's state. If that fails, the session still holds a name learned earlier.
func (g *Group) describe(ctx context.Context) (session, member, error) {
	s, err := g.connect(ctx)
	if err != nil {
		return s, member{}, err
	}
	// A page can be empty while more follow.
	pages := autoscaling.NewDescribeAutoScalingInstancesPaginator(s.api,
		&autoscaling.DescribeAutoScalingInstancesInput{InstanceIds: []string{s.instance}},
		func(o *autoscaling.DescribeAutoScalingInstancesPaginatorOptions) { o.StopOnDuplicateToken = true })
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return s, member{}, awsconfig.Explain("autoscaling:DescribeAutoScalingInstances", err)
		}
		for _, found := range page.AutoScalingInstances {
			if aws.ToString(found.InstanceId) != s.instance {
				continue
			}
			s.group = aws.ToString(found.AutoScalingGroupName)
			m := member{
				state(aws.ToString(found.LifecycleState)), aws.ToBool(found.ProtectedFromScaleIn), aws.ToString(found.AvailabilityZone),
			}
			g.remember(func() { g.name, g.state = s.group, m.state })
			return s, m, nil
		}
	}
	g.remember(func() { g.state = "Detached" })
	return s, member{}, retry.Permanent(fmt.Errorf("instance %s is %w", s.instance, errNoGroup))
}

// Name returns the group's name.
func (g *Group) Name(ctx context.Context) (string, error) {
	s, err := g.named(ctx)
	return s.group, err
}

// Replace asks the group to terminate the instance and launch another.
func (g *Group) Replace(ctx context.Context) error {
	s, m, err := g.describe(ctx)
	if err != nil || m.state.terminating() {
		return err
	}
	err = s.terminate(ctx, s.instance, false)
	if awsconfig.Code(err) == "ValidationError" {
		// If the answer to a first attempt is lost, the SDK's second finds the instance on its way out.
		if _, m, again := g.describe(ctx); again == nil && m.state.terminating() {
			return nil
		}
	}
	return err
}

func (s session) terminate(ctx context.Context, id string, decrement bool) error {
	_, err := s.api.TerminateInstanceInAutoScalingGroup(ctx, &autoscaling.TerminateInstanceInAutoScalingGroupInput{
		InstanceId: &id, ShouldDecrementDesiredCapacity: &decrement,
	})
	return awsconfig.Explain("autoscaling:TerminateInstanceInAutoScalingGroup", err)
}

// Protected reports whether the instance is protected from scale-in.
func (g *Group) Protected(ctx context.Context) (bool, error) {
	_, m, err := g.describe(ctx)
	return m.protected, err
}

// Protect turns the instance's protection from scale-in on or off.
func (g *Group) Protect(ctx context.Context, on bool) error {
	s, err := g.named(ctx)
	if err != nil {
		return err
	}
	_, err = s.api.SetInstanceProtection(ctx, &autoscaling.SetInstanceProtectionInput{
		AutoScalingGroupName: &s.group, InstanceIds: []string{s.instance}, ProtectedFromScaleIn: &on,
	})
	return awsconfig.Explain("autoscaling:SetInstanceProtection", err)
}

// Balancers returns the ARNs of the target groups, and the names of the classic balancers, attached to the group.
func (g *Group) Balancers(ctx context.Context) (targetGroups, classic []string, err error) {
	group, err := g.describeGroup(ctx, false)
	return group.TargetGroupARNs, group.LoadBalancerNames, err
}

func (g *Group) describeGroup(ctx context.Context, withInstances bool) (none types.AutoScalingGroup, _ error) {
	s, err := g.named(ctx)
	if err != nil {
		return none, err
	}
	pages := autoscaling.NewDescribeAutoScalingGroupsPaginator(s.api,
		&autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: []string{s.group}, IncludeInstances: &withInstances},
		func(o *autoscaling.DescribeAutoScalingGroupsPaginatorOptions) { o.StopOnDuplicateToken = true })
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return none, awsconfig.Explain("autoscaling:DescribeAutoScalingGroups", err)
		}
		if groups := page.AutoScalingGroups; len(groups) > 0 {
			return groups[0], nil
		}
	}
	return none, retry.Permanent(fmt.Errorf("there is no Auto Scaling group %q", s.group))
}

// Prefetch gets credentials that last until the given time, and the group's name,
// so that Complete needs nothing that stops with the kubelet.
func (g *Group) Prefetch(ctx context.Context, until time.Time) error {
	instance, err := g.source(ctx)
	if err != nil {
		return err
	}
	short := awsconfig.Prefetch(ctx, instance.Config, until)
	if _, err := g.named(ctx); err != nil {
		return err
	}
	return short
}

package asg

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/nodesteward/nodesteward/internal/cloud"
	"github.com/nodesteward/nodesteward/internal/cloud/aws/awsconfig"
	"github.com/nodesteward/nodesteward/internal/retry"
)

const terminatingTransition = "autoscaling:EC2_INSTANCE_TERMINATING"

// ErrNoHook means that the group has no terminating hook of the given name.
var ErrNoHook = errors.New("no terminating lifecycle hook")

// Hook holds a lifecycle hook's timers.
type Hook struct {
	// Heartbeat is how long the hook waits after the last heartbeat.
	Heartbeat time.Duration
	// Limit is how long it waits at most, whatever the heartbeats.
	Limit time.Duration
}

// Hook describes the hook.
func (g *Group) Hook(ctx context.Context) (Hook, error) {
	s, err := g.named(ctx)
	if err != nil {
		return Hook{}, err
	}
	// All of the group's hooks, 50 at most, so that the error can name the right one.
	out, err := s.api.DescribeLifecycleHooks(ctx, &autoscaling.DescribeLifecycleHooksInput{AutoScalingGroupName: &s.group})
	if err != nil {
		return Hook{}, awsconfig.Explain("autoscaling:DescribeLifecycleHooks", err)
	}
	var others []string
	for _, hook := range out.LifecycleHooks {
		if aws.ToString(hook.LifecycleTransition) != terminatingTransition {
			continue
		}
		if name := aws.ToString(hook.LifecycleHookName); name != g.hook {
			others = append(others, name)
			continue
		}
		return Hook{
			Heartbeat: time.Duration(aws.ToInt32(hook.HeartbeatTimeout)) * time.Second,
			Limit:     time.Duration(aws.ToInt32(hook.GlobalTimeout)) * time.Second,
		}, nil
	}
	return Hook{}, retry.Permanent(fmt.Errorf("group %q has %w %q; it has %q", s.group, ErrNoHook, g.hook, others))
}

// Heartbeat restarts the hook's timer, if the hook is holding the instance.
func (g *Group) Heartbeat(ctx context.Context) (cloud.HookState, error) {
	switch pending, err := g.sendHeartbeat(ctx); {
	case err != nil:
		return cloud.HookNotPending, err
	case pending:
		return cloud.HookPending, nil
	}
	// AWS gives one error for "too early" and "too late". If the state is unreadable, the next heartbeat asks again.
	if _, m, err := g.describe(ctx); err == nil && m.state.released() {
		return cloud.HookReleased, nil
	}
	return cloud.HookNotPending, nil
}

func (g *Group) sendHeartbeat(ctx context.Context) (pending bool, err error) {
	s, err := g.named(ctx)
	if err != nil {
		return false, err
	}
	_, err = s.api.RecordLifecycleActionHeartbeat(ctx, &autoscaling.RecordLifecycleActionHeartbeatInput{
		AutoScalingGroupName: &s.group, LifecycleHookName: &g.hook, InstanceId: &s.instance,
	})
	if noAction(err) {
		return false, nil
	}
	return err == nil, awsconfig.Explain("autoscaling:RecordLifecycleActionHeartbeat", err)
}

// Complete lets the instance go on past the hook. It is not done if the instance has yet to reach the hook.
func (g *Group) Complete(ctx context.Context) (done bool, err error) {
	// AWS gives one error for "too early" and "done already". The state before the call tells which.
	s, m, err := g.describe(ctx)
	switch {
	case s.group == "":
		return false, err
	case errors.Is(err, errNoGroup):
		return true, nil
	case err != nil:
		// The name is known, so try without the state.
	case !m.state.waiting():
		return m.state.pastHooks(), nil
	case m.state == enteringPool:
		if _, err := g.Hook(ctx); err != nil {
			return false, err
		}
	}
	// ABANDON would cut the group's other hooks short.
	_, err = s.api.CompleteLifecycleAction(ctx, &autoscaling.CompleteLifecycleActionInput{
		AutoScalingGroupName: &s.group, LifecycleHookName: &g.hook, InstanceId: &s.instance,
		LifecycleActionResult: aws.String("CONTINUE"),
	})
	if !noAction(err) {
		return err == nil, awsconfig.Explain("autoscaling:CompleteLifecycleAction", err)
	}
	// A wrong name gives that same error.
	if _, err := g.Hook(ctx); errors.Is(err, ErrNoHook) {
		return false, err
	}
	return m.state.waiting(), nil
}

// noAction recognises an answer for which the SDK has no type.
func noAction(err error) bool {
	return awsconfig.Code(err) == "ValidationError" && strings.Contains(err.Error(), "No active Lifecycle Action")
}

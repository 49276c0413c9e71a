package asg

import (
	"context"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodesteward/nodesteward/internal/wake"
)

// ReplacingRootVolume begins the states in which an instance refresh runs the terminating hooks, and
// then reboots the instance from a new root volume. The metadata has no documented value for them.
const ReplacingRootVolume = "ReplacingRootVolume"

const (
	minStatePoll = time.Minute
	maxStatePoll = 10 * time.Minute
)

// canReplaceRootVolumes applies AWS's requirement: a mixed instances policy whose overrides all name an image.
func canReplaceRootVolumes(group types.AutoScalingGroup) bool {
	policy := group.MixedInstancesPolicy
	return policy != nil && policy.LaunchTemplate != nil && len(policy.LaunchTemplate.Overrides) > 0 &&
		!slices.ContainsFunc(policy.LaunchTemplate.Overrides, func(o types.LaunchTemplateOverrides) bool { return o.ImageId == nil })
}

// RootVolume reports whether the instance's root volume was being replaced when the group was last asked.
// It makes no call. Nothing is known before the first answer, or of an instance that is being terminated.
func (g *Group) RootVolume() (replacing, known bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.state.replacingRootVolume(), g.state != "" && !g.state.terminating()
}

// WatchRootVolume keeps RootVolume up to date until ctx ends. All nodes share one allowance of calls,
// so it makes none in a group that cannot replace root volumes.
func (g *Group) WatchRootVolume(ctx context.Context) {
	for {
		pause, _ := g.statePoll()
		if !wake.Sleep(ctx, wait.Jitter(pause*4/5, 0.25)) {
			return
		}
		if _, wanted := g.statePoll(); wanted {
			limited, cancel := context.WithTimeout(ctx, minStatePoll)
			_, _, _ = g.describe(limited) // Probe reports a failure that lasts
			cancel()
		}
	}
}

// statePoll is half the hook's timeout, so that the first heartbeat comes in time.
func (g *Group) statePoll() (pause time.Duration, wanted bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if replacing := g.state.replacingRootVolume(); replacing || !g.replacesRootVolumes {
		return minStatePoll, replacing
	}
	return min(max(time.Duration(g.probed.Timeout)/2, minStatePoll), maxStatePoll), true
}

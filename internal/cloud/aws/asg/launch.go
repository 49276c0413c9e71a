package asg

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/nodesteward/nodesteward/internal/cloud"
	"github.com/nodesteward/nodesteward/internal/cloud/aws/awsconfig"
	"github.com/nodesteward/nodesteward/internal/retry"
)

// noZone is in no group, so a launch into it is refused. IAM has no dry run for the call, and its refusal comes first.
const noZone = "nodesteward-check"

// CanLaunch implements cloud.Launcher.
func (g *Group) CanLaunch(ctx context.Context) error {
	group, err := g.describeGroup(ctx, false)
	if err != nil {
		return refusal(err)
	}
	if why := obstacle(&group); why != "" {
		return cloud.CannotLaunch(fmt.Sprintf("the group %s %s", aws.ToString(group.AutoScalingGroupName), why))
	}
	if _, err = g.launch(ctx, noZone, noZone); awsconfig.Code(err) == "ValidationError" {
		return nil
	}
	return refusal(err)
}

// obstacle has what LaunchInstances does not serve. With weights, one call may launch several instances.
func obstacle(group *types.AutoScalingGroup) string {
	var overrides []types.LaunchTemplateOverrides
	var shares types.InstancesDistribution
	if mixed := group.MixedInstancesPolicy; mixed != nil && mixed.LaunchTemplate != nil {
		overrides = mixed.LaunchTemplate.Overrides
		if mixed.InstancesDistribution != nil {
			shares = *mixed.InstancesDistribution
		}
	}
	onDemand := shares.OnDemandPercentageAboveBaseCapacity
	weighted := slices.ContainsFunc(overrides, func(o types.LaunchTemplateOverrides) bool {
		return o.WeightedCapacity != nil && *o.WeightedCapacity != "1"
	})
	switch {
	case group.LaunchConfigurationName != nil:
		return "has a launch configuration, and no launch template"
	case group.WarmPoolConfiguration != nil:
		return "has a warm pool"
	case onDemand != nil && *onDemand < 100 && (*onDemand > 0 || aws.ToInt32(shares.OnDemandBaseCapacity) > 0):
		return "mixes on-demand and spot instances"
	case weighted, group.DesiredCapacityType != nil && *group.DesiredCapacityType != "units":
		return "weighs its instances"
	case aws.ToInt32(group.DesiredCapacity) >= aws.ToInt32(group.MaxSize):
		return fmt.Sprintf("is at its maximum size of %d", aws.ToInt32(group.MaxSize))
	}
	return ""
}

func refusal(err error) error {
	if errors.Is(err, retry.ErrPermanent) {
		return cloud.CannotLaunch(fmt.Sprintf("%.400s", err))
	}
	return err
}

// Launch implements cloud.Launcher. In another zone, the group would rebalance, and zonal volumes could not follow.
func (g *Group) Launch(ctx context.Context, token string) (id string, err error) {
	_, own, err := g.describe(ctx)
	if err != nil {
		return "", err
	}
	reply, err := g.launch(ctx, own.zone, token)
	if err != nil {
		return "", refusal(err)
	}
	for _, launched := range reply.Instances {
		if len(launched.InstanceIds) > 0 {
			return launched.InstanceIds[0], nil
		}
	}
	why := "it gives no reason"
	if len(reply.Errors) > 0 {
		why = aws.ToString(reply.Errors[0].ErrorCode) + ": " + aws.ToString(reply.Errors[0].ErrorMessage)
	}
	return "", retry.Permanent(fmt.Errorf("the group launched no instance in %s: %.400s", own.zone, why))
}

// launch leaves the retry strategy at none. With another, a launch that failed would come later, with no ID.
func (g *Group) launch(ctx context.Context, zone, token string) (*autoscaling.LaunchInstancesOutput, error) {
	s, err := g.named(ctx)
	if err != nil {
		return nil, err
	}
	reply, err := s.api.LaunchInstances(ctx, &autoscaling.LaunchInstancesInput{
		AutoScalingGroupName: &s.group, AvailabilityZones: []string{zone}, ClientToken: &token, RequestedCapacity: aws.Int32(1),
	})
	return reply, awsconfig.Explain("autoscaling:LaunchInstances", err)
}

// Size implements cloud.Launcher.
func (g *Group) Size(ctx context.Context) (cloud.Size, error) {
	s, err := g.named(ctx)
	if err != nil {
		return cloud.Size{}, err
	}
	group, err := g.describeGroup(ctx, true)
	return cloud.Size{Group: s.group, Desired: int(aws.ToInt32(group.DesiredCapacity)), Instances: counted(&group), Own: s.instance}, err
}

// counted returns the instances that count towards the desired capacity.
func counted(group *types.AutoScalingGroup) (ids []string) {
	for _, instance := range group.Instances {
		if state(instance.LifecycleState).counts() {
			ids = append(ids, aws.ToString(instance.InstanceId))
		}
	}
	return ids
}

// Leave implements cloud.Launcher.
func (g *Group) Leave(ctx context.Context) error {
	s, err := g.connect(ctx)
	if err != nil {
		return err
	}
	return g.Remove(ctx, s.instance)
}

// Remove implements cloud.Launcher. It looks first, because others write the desired capacity too: if that does not cover
// every instance, the group is to lose one anyway. It never lowers the number itself, since AWS would then pick the instance.
func (g *Group) Remove(ctx context.Context, id string) error {
	group, err := g.describeGroup(ctx, true)
	ids, desired := counted(&group), aws.ToInt32(group.DesiredCapacity)
	if err != nil || !slices.Contains(ids, id) {
		return err
	}
	s, err := g.named(ctx)
	if err != nil {
		return err
	}
	err = s.terminate(ctx, id, int(desired) >= len(ids) && desired > aws.ToInt32(group.MinSize))
	if awsconfig.Code(err) == "ValidationError" {
		// If the answer to a first attempt is lost, the SDK's second finds the instance on its way out.
		if size, again := g.Size(ctx); again == nil && !size.Has(id) {
			return nil
		}
	}
	return err
}

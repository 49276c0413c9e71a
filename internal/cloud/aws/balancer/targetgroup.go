package balancer

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/nodesteward/nodesteward/internal/cloud/aws/awsconfig"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/retry"
)

// targetGroups speaks to application, network and gateway balancers.
type targetGroups struct {
	client   *elbv2.Client
	instance awsconfig.Instance
}

func newTargetGroups(instance awsconfig.Instance) targetGroups {
	return targetGroups{elbv2.NewFromConfig(instance.Config), instance}
}

func (t targetGroups) describe(ctx context.Context, group string) ([]registration, error) {
	arn, err := t.resolve(ctx, group)
	if err != nil {
		return nil, err
	}
	// Asking for the instance alone would show only the group's default port.
	out, err := t.client.DescribeTargetHealth(ctx, &elbv2.DescribeTargetHealthInput{TargetGroupArn: &arn})
	if err != nil {
		return nil, awsconfig.Explain("elasticloadbalancing:DescribeTargetHealth of "+group, err)
	}
	var own []registration
	for _, d := range out.TargetHealthDescriptions {
		if d.Target == nil || d.TargetHealth == nil || !t.isThisNode(aws.ToString(d.Target.Id)) ||
			d.TargetHealth.Reason == types.TargetHealthReasonEnumNotRegistered {
			continue
		}
		own = append(own, registration{
			Target: departure.Target{
				Kind: kindTargetGroup, Balancer: arn, ID: aws.ToString(d.Target.Id),
				Port: aws.ToInt32(d.Target.Port), Zone: aws.ToString(d.Target.AvailabilityZone),
				ServerID: aws.ToString(d.Target.QuicServerId),
			},
			// "unhealthy.draining" is a target that is still registered.
			draining: d.TargetHealth.State == types.TargetHealthStateEnumDraining,
		})
	}
	return own, nil
}

// resolve asks for one name at a time, because one unknown name fails a whole call.
func (t targetGroups) resolve(ctx context.Context, group string) (string, error) {
	if strings.HasPrefix(group, "arn:") {
		return group, nil
	}
	pages := elbv2.NewDescribeTargetGroupsPaginator(t.client, &elbv2.DescribeTargetGroupsInput{Names: []string{group}},
		func(o *elbv2.DescribeTargetGroupsPaginatorOptions) { o.StopOnDuplicateToken = true })
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return "", awsconfig.Explain("elasticloadbalancing:DescribeTargetGroups of "+group, err)
		}
		if len(page.TargetGroups) > 0 {
			return aws.ToString(page.TargetGroups[0].TargetGroupArn), nil
		}
	}
	return "", retry.Permanent(fmt.Errorf("there is no target group %q", group))
}

func (t targetGroups) isThisNode(id string) bool {
	ip, err := netip.ParseAddr(id)
	if err != nil {
		return id == t.instance.ID
	}
	return slices.ContainsFunc(t.instance.Addresses, func(address string) bool {
		own, err := netip.ParseAddr(address)
		return err == nil && own == ip
	})
}

func (t targetGroups) deregister(ctx context.Context, arn string, targets []departure.Target) error {
	_, err := t.client.DeregisterTargets(ctx, &elbv2.DeregisterTargetsInput{TargetGroupArn: &arn, Targets: descriptions(targets)})
	return awsconfig.Explain("elasticloadbalancing:DeregisterTargets of "+arn, err)
}

func (t targetGroups) register(ctx context.Context, arn string, targets []departure.Target) error {
	_, err := t.client.RegisterTargets(ctx, &elbv2.RegisterTargetsInput{TargetGroupArn: &arn, Targets: descriptions(targets)})
	return awsconfig.Explain("elasticloadbalancing:RegisterTargets of "+arn, err)
}

// descriptions gives targets back as AWS described them. With a wrong port, deregistering does nothing and succeeds.
func descriptions(targets []departure.Target) []types.TargetDescription {
	out := make([]types.TargetDescription, len(targets))
	for i, t := range targets {
		out[i].Id = &t.ID
		if t.Port != 0 {
			out[i].Port = &t.Port
		}
		if t.Zone != "" {
			out[i].AvailabilityZone = &t.Zone
		}
		if t.ServerID != "" {
			out[i].QuicServerId = &t.ServerID
		}
	}
	return out
}

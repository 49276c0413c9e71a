package balancer

import (
	"context"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"

	"github.com/nodesteward/nodesteward/internal/cloud/aws/awsconfig"
	"github.com/nodesteward/nodesteward/internal/departure"
)

// classic speaks to classic balancers, which know instances and no ports.
type classic struct {
	client   *elb.Client
	instance string
}

func newClassic(instance awsconfig.Instance) classic {
	return classic{elb.NewFromConfig(instance.Config), instance.ID}
}

func (c classic) describe(ctx context.Context, name string) ([]registration, error) {
	// Asked about one instance, the balancer answers for it even if it is not registered.
	out, err := c.client.DescribeInstanceHealth(ctx, &elb.DescribeInstanceHealthInput{LoadBalancerName: &name})
	if err != nil {
		return nil, awsconfig.Explain("elasticloadbalancing:DescribeInstanceHealth of "+name, err)
	}
	for _, state := range out.InstanceStates {
		if aws.ToString(state.InstanceId) == c.instance {
			return []registration{{
				Target: departure.Target{Kind: kindClassic, Balancer: name, ID: c.instance},
				// There is no state for it, only "Instance deregistration currently in progress."
				draining: strings.Contains(aws.ToString(state.Description), "deregistration"),
			}}, nil
		}
	}
	return nil, nil
}

func (c classic) deregister(ctx context.Context, name string, targets []departure.Target) error {
	_, err := c.client.DeregisterInstancesFromLoadBalancer(ctx,
		&elb.DeregisterInstancesFromLoadBalancerInput{LoadBalancerName: &name, Instances: instances(targets)})
	return awsconfig.Explain("elasticloadbalancing:DeregisterInstancesFromLoadBalancer of "+name, err)
}

func (c classic) register(ctx context.Context, name string, targets []departure.Target) error {
	_, err := c.client.RegisterInstancesWithLoadBalancer(ctx,
		&elb.RegisterInstancesWithLoadBalancerInput{LoadBalancerName: &name, Instances: instances(targets)})
	return awsconfig.Explain("elasticloadbalancing:RegisterInstancesWithLoadBalancer of "+name, err)
}

func instances(targets []departure.Target) []types.Instance {
	out := make([]types.Instance, len(targets))
	for i, t := range targets {
		out[i].InstanceId = &t.ID
	}
	return out
}

package doctor

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	asgtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/cloud/aws"
)

const (
	autoscalerTagPrefix = "k8s.io/cluster-autoscaler/"
	enabledTag          = autoscalerTagPrefix + "enabled"
	zoneTag             = autoscalerTagPrefix + "node-template/label/" + corev1.LabelTopologyZone
	clusterTagPrefix    = "kubernetes.io/cluster/"

	groupsTimeout = time.Minute
)

// GroupsAPI is the one Auto Scaling call that doctor makes.
type GroupsAPI = autoscaling.DescribeAutoScalingGroupsAPIClient

func listGroups(ctx context.Context, api GroupsAPI) ([]asgtypes.AutoScalingGroup, error) {
	ctx, cancel := context.WithTimeout(ctx, groupsTimeout)
	defer cancel()
	var all []asgtypes.AutoScalingGroup
	pages := autoscaling.NewDescribeAutoScalingGroupsPaginator(api, &autoscaling.DescribeAutoScalingGroupsInput{MaxRecords: sdk.Int32(100)})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		all = append(all, page.AutoScalingGroups...)
	}
	return all, nil
}

func groupObject(g asgtypes.AutoScalingGroup) Object {
	return Object{Kind: "AutoScalingGroup", Name: sdk.ToString(g.AutoScalingGroupName)}
}

func tagKeys(g asgtypes.AutoScalingGroup) []string {
	keys := make([]string, len(g.Tags))
	for i, tag := range g.Tags {
		keys[i] = sdk.ToString(tag.Key)
	}
	return keys
}

// clusterNames are the clusters that a group's tags assign it to.
func clusterNames(g asgtypes.AutoScalingGroup) []string {
	var names []string
	for _, key := range tagKeys(g) {
		if prefix, name := path.Split(key); key != enabledTag && (prefix == clusterTagPrefix || prefix == autoscalerTagPrefix) {
			names = append(names, name)
		}
	}
	return names
}

// holdsNode returns a function that reports whether one of a group's instances is a node of this cluster.
func (s *snapshot) holdsNode() func(asgtypes.AutoScalingGroup) bool {
	instances := map[string]bool{}
	for _, n := range s.nodes {
		instances[aws.InstanceID(n.Spec.ProviderID)] = true
	}
	return func(g asgtypes.AutoScalingGroup) bool {
		return slices.ContainsFunc(g.Instances, func(i asgtypes.Instance) bool { return instances[sdk.ToString(i.InstanceId)] })
	}
}

// ownGroups leaves out the groups of other clusters in the account. An empty group has no instance to
// go by, so this cluster's name is learnt from the groups that hold its nodes. Failing that, all are kept.
func (s *snapshot) ownGroups() []asgtypes.AutoScalingGroup {
	var own []string
	for _, g := range filter(s.groups, s.holdsNode()) {
		own = append(own, clusterNames(g)...)
	}
	return filter(s.groups, func(g asgtypes.AutoScalingGroup) bool {
		names := clusterNames(g)
		return len(own) == 0 || len(names) == 0 || containsAny(names, own...)
	})
}

func groupsWithoutZone(s *snapshot) []Finding {
	var spreading []string
	for workload, pods := range s.byWorkload {
		if slices.ContainsFunc(pods, func(p *pod) bool { return p.spreadsOverZones }) {
			spreading = append(spreading, workload.String())
		}
	}
	// EKS tags every managed group for cluster-autoscaler, whether or not the cluster runs one.
	scaled := slices.ContainsFunc(s.pods, func(p *pod) bool { return p.runs(clusterAutoscaler) })
	var found []Finding
	for _, g := range s.ownGroups() {
		keys := tagKeys(g)
		autoscaled := slices.ContainsFunc(keys, func(key string) bool { return strings.HasPrefix(key, autoscalerTagPrefix) })
		if !autoscaled || sdk.ToInt32(g.MinSize) > 0 || slices.Contains(keys, zoneTag) {
			continue
		}
		f := Finding{
			Severity: Warning, Object: groupObject(g),
			Problem: "has no zone label in its node-template tags, so it may not scale up from zero for pods that spread over zones",
			Remedy:  "Split it into one group for each zone, and give each the tag " + zoneTag + ".",
		}
		if len(g.AvailabilityZones) == 1 {
			f.Remedy = fmt.Sprintf("Tag it %s=%s.", zoneTag, g.AvailabilityZones[0])
		}
		if scaled && len(spreading) > 0 {
			f.Severity = Serious
			f.Problem += " (" + some(spreading) + ")"
		}
		found = append(found, f)
	}
	return found
}

// groupsWithBalancerChecks finds the groups that take a draining node for a broken one.
func groupsWithBalancerChecks(s *snapshot) []Finding {
	holdsNode := s.holdsNode()
	var found []Finding
	for _, g := range s.ownGroups() {
		// A group that is in no cluster, such as a web server's, is right to have such checks.
		inCluster := holdsNode(g) || len(clusterNames(g)) > 0
		suspended := slices.ContainsFunc(g.SuspendedProcesses, func(p asgtypes.SuspendedProcess) bool {
			return slices.Contains([]string{"HealthCheck", "ReplaceUnhealthy"}, sdk.ToString(p.ProcessName))
		})
		if inCluster && !suspended && slices.Contains(splitList(sdk.ToString(g.HealthCheckType)), "ELB") {
			found = append(found, Finding{
				Severity: Warning, Object: groupObject(g),
				Problem: "has ELB health checks on, so it terminates a node whose drain fails a balancer's check, " +
					"as /lb-health does on any drain",
				Remedy: "Set the group's health check type to EC2, unless every drain may end the instance.",
			})
		}
	}
	return found
}

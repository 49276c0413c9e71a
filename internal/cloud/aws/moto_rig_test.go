//go:build moto

package aws

import (
	"encoding/xml"
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	asgtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/cloud"
	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/awsfake"
	"github.com/nodesteward/nodesteward/test/lab/parts"
)

const (
	motoRegion, motoZone = "us-east-1", "us-east-1a"
	// motoAddress is the private address of the agent's machine.
	motoAddress = "172.31.0.7"
)

// moto is a running moto server. Its clients set an account up and read it back, past the code under test.
type moto struct {
	url, vpc     string
	groups       *autoscaling.Client
	classic      *elb.Client
	targetGroups *elbv2.Client
}

func startMoto(t *testing.T) *moto {
	t.Helper()
	program, err := parts.Find(t.Context(), "moto_server")
	must(t, err)
	address, err := lab.FreeAddress("127.0.0.1")
	must(t, err)
	host, port, _ := net.SplitHostPort(address)
	home, url := t.TempDir(), "http://"+address
	cmd := exec.Command(program, "--host", host, "--port", port)
	// moto itself uses AWS's SDK for Python.
	cmd.Env = []string{
		"HOME=" + home, "AWS_ENDPOINT_URL=" + url, "AWS_EC2_METADATA_SERVICE_ENDPOINT=" + url,
		"AWS_ACCESS_KEY_ID=made-up", "AWS_SECRET_ACCESS_KEY=made-up",
	}
	process, err := lab.StartProcess(cmd, filepath.Join(home, "moto.log"))
	must(t, err)
	t.Cleanup(func() {
		if process.Kill(); t.Failed() {
			t.Logf("moto's log ends:\n%s", lab.Tail(process.Logs(), 30))
		}
	})
	awsfake.SetEndpoint(t, url)

	config := sdk.Config{Region: motoRegion, BaseEndpoint: &url, Credentials: credentials.NewStaticCredentialsProvider("made-up", "made-up", "")}
	m := &moto{url: url, groups: autoscaling.NewFromConfig(config), classic: elb.NewFromConfig(config), targetGroups: elbv2.NewFromConfig(config)}
	must(t, process.WaitUntil(t.Context(), "moto to answer", func() error { return m.findVPC(t) }))
	return m
}

// findVPC asks by hand, to keep EC2's client out of go.mod. moto picks the service by the signature's scope, and checks no more of it.
func (m *moto) findVPC(t *testing.T) error {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, m.url, strings.NewReader("Action=DescribeVpcs&Version=2016-11-15"))
	must(t, err)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	request.Header.Set("Authorization", "AWS4-HMAC-SHA256 Credential=made-up/20250101/"+motoRegion+"/ec2/aws4_request, SignedHeaders=host, Signature=0")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	var answer struct {
		ID string `xml:"vpcSet>item>vpcId"`
	}
	err = xml.NewDecoder(response.Body).Decode(&answer)
	m.vpc = answer.ID
	return err
}

// provider returns the provider of an agent on that instance.
func (m *moto) provider(t *testing.T, instance string, config Config) *cloud.Provider {
	t.Helper()
	config.MetadataURL = m.url
	provider, err := New(config, fixedNode{&corev1.Node{}})
	must(t, err)
	provider.Machine.Update(func(d *cloud.Description) { d.ID, d.Region, d.PrivateIP = instance, motoRegion, motoAddress })
	return provider
}

// addGroup launches a group of two instances, with the balancers attached.
func (m *moto) addGroup(t *testing.T, name string, targetGroups, classic []string) (own, other string) {
	t.Helper()
	_, err := m.groups.CreateLaunchConfiguration(t.Context(), &autoscaling.CreateLaunchConfigurationInput{
		LaunchConfigurationName: &name, ImageId: new("ami-12c6146b"), InstanceType: new("m5.large"),
	})
	must(t, err)
	_, err = m.groups.CreateAutoScalingGroup(t.Context(), &autoscaling.CreateAutoScalingGroupInput{
		AutoScalingGroupName: &name, LaunchConfigurationName: &name, AvailabilityZones: []string{motoZone},
		MinSize: sdk.Int32(0), DesiredCapacity: sdk.Int32(2), MaxSize: sdk.Int32(4), TargetGroupARNs: targetGroups, LoadBalancerNames: classic,
	})
	must(t, err)
	instances := m.group(t, name).Instances
	return *instances[1].InstanceId, *instances[0].InstanceId
}

func (m *moto) group(t *testing.T, name string) asgtypes.AutoScalingGroup {
	t.Helper()
	out, err := m.groups.DescribeAutoScalingGroups(t.Context(), &autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: []string{name}})
	must(t, err)
	return out.AutoScalingGroups[0]
}

// protection says for each instance of a group whether it is protected from scale-in.
func (m *moto) protection(t *testing.T, name string) map[string]bool {
	t.Helper()
	protected := map[string]bool{}
	for _, instance := range m.group(t, name).Instances {
		protected[*instance.InstanceId] = sdk.ToBool(instance.ProtectedFromScaleIn)
	}
	return protected
}

// addTargetGroup returns the ARN of a target group on port 80. The targets are registered on port 30080.
func (m *moto) addTargetGroup(t *testing.T, name string, kind elbv2types.TargetTypeEnum, targets ...string) string {
	t.Helper()
	out, err := m.targetGroups.CreateTargetGroup(t.Context(), &elbv2.CreateTargetGroupInput{
		Name: &name, TargetType: kind, Protocol: elbv2types.ProtocolEnumHttp, Port: sdk.Int32(80), VpcId: &m.vpc,
	})
	must(t, err)
	arn := out.TargetGroups[0].TargetGroupArn
	for _, id := range targets {
		_, err := m.targetGroups.RegisterTargets(t.Context(), &elbv2.RegisterTargetsInput{
			TargetGroupArn: arn, Targets: []elbv2types.TargetDescription{{Id: &id, Port: sdk.Int32(30080)}},
		})
		must(t, err)
	}
	return *arn
}

func (m *moto) addClassic(t *testing.T, name string, instances ...string) {
	t.Helper()
	_, err := m.classic.CreateLoadBalancer(t.Context(), &elb.CreateLoadBalancerInput{
		LoadBalancerName: &name, AvailabilityZones: []string{motoZone},
		Listeners: []elbtypes.Listener{{Protocol: new("HTTP"), LoadBalancerPort: 80, InstancePort: sdk.Int32(80)}},
	})
	must(t, err)
	for _, id := range instances {
		_, err := m.classic.RegisterInstancesWithLoadBalancer(t.Context(), &elb.RegisterInstancesWithLoadBalancerInput{
			LoadBalancerName: &name, Instances: []elbtypes.Instance{{InstanceId: &id}},
		})
		must(t, err)
	}
}

// registered returns, sorted, a target group's targets as "id:port", or a classic balancer's instances.
func (m *moto) registered(t *testing.T, balancer string) (targets []string) {
	t.Helper()
	if strings.HasPrefix(balancer, "arn:") {
		out, err := m.targetGroups.DescribeTargetHealth(t.Context(), &elbv2.DescribeTargetHealthInput{TargetGroupArn: &balancer})
		must(t, err)
		for _, d := range out.TargetHealthDescriptions {
			targets = append(targets, fmt.Sprint(*d.Target.Id, ":", *d.Target.Port))
		}
	} else {
		out, err := m.classic.DescribeLoadBalancers(t.Context(), &elb.DescribeLoadBalancersInput{LoadBalancerNames: []string{balancer}})
		must(t, err)
		for _, instance := range out.LoadBalancerDescriptions[0].Instances {
			targets = append(targets, *instance.InstanceId)
		}
	}
	slices.Sort(targets)
	return targets
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

package cleanup

import (
	"context"
	"errors"
	"regexp"
	"sync"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/cloud/aws"
	"github.com/nodesteward/nodesteward/internal/cloud/aws/asg"
	"github.com/nodesteward/nodesteward/internal/cloud/aws/awsconfig"
	"github.com/nodesteward/nodesteward/internal/cloud/aws/balancer"
	"github.com/nodesteward/nodesteward/internal/departure"
)

// zonedID finds the region in a providerID such as aws:///us-east-1a/i-0abc, or aws:///us-west-2-lax-1a/i-0abc.
var zonedID = regexp.MustCompile(`^aws:///([a-z]+(?:-[a-z]+)+-\d+)`)

// AWS lifts scale-in protection, registers targets and removes launched instances. It reads no credentials until a Node needs it.
type AWS struct {
	imdsURL string

	mu      sync.Mutex
	regions map[string]sdk.Config
}

// NewAWS takes instance-role credentials from imdsURL, and asks for none if it is empty.
func NewAWS(imdsURL string) *AWS { return &AWS{imdsURL: imdsURL, regions: map[string]sdk.Config{}} }

func (a *AWS) unprotect(ctx context.Context, n *corev1.Node) error {
	id := aws.InstanceID(n.Spec.ProviderID)
	if id == "" {
		return errors.New("the Node's providerID names no EC2 instance")
	}
	return asg.New(a.instance(n), "").Protect(ctx, false)
}

// register reports whether the target's balancer still exists. Registering twice does no harm.
func (a *AWS) register(ctx context.Context, n *corev1.Node, target departure.Target) (exists bool, err error) {
	err = balancer.New(a.instance(n), balancer.Config{}).Register(ctx, []departure.Target{target})
	if balancer.Deleted(err) {
		return false, nil
	}
	return true, err
}

func (a *AWS) instance(n *corev1.Node) awsconfig.Source {
	return func(ctx context.Context) (awsconfig.Instance, error) {
		config, err := a.config(ctx, regionOf(n))
		return awsconfig.Instance{ID: aws.InstanceID(n.Spec.ProviderID), Config: config}, err
	}
}

// config lets all the nodes of a region share one set of credentials.
func (a *AWS) config(ctx context.Context, region string) (sdk.Config, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if config, loaded := a.regions[region]; loaded {
		return config, nil
	}
	config, err := awsconfig.Load(ctx, a.imdsURL, region)
	if err == nil {
		a.regions[region] = config
	}
	return config, err
}

// regionOf returns "" if the Node does not say, which leaves it to AWS_REGION.
func regionOf(n *corev1.Node) string {
	if match := zonedID.FindStringSubmatch(n.Spec.ProviderID); match != nil {
		return match[1]
	}
	return n.Labels[corev1.LabelTopologyRegion]
}

package aws

import (
	"context"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/cloud"
	"github.com/nodesteward/nodesteward/internal/cloud/aws/asg"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/test/lab/awsfake"
)

type fixedNode struct{ node *corev1.Node }

func (f fixedNode) Node() *corev1.Node                             { return f.node }
func (f fixedNode) LastSeen(context.Context) (*corev1.Node, error) { return f.node, nil }
func (fixedNode) Changed() <-chan struct{}                         { return nil }

// setUp returns a provider that knows its machine, and so reads no metadata.
func setUp(t *testing.T, n *corev1.Node) (*awsfake.Server, *cloud.Provider) {
	t.Helper()
	fake := awsfake.ForTest(t)
	fake.Setenv(t)
	fake.AddGroup(awsfake.Group{Name: "workers", Hooks: []awsfake.Hook{{Name: "ours"}}}, "i-1")
	provider, err := New(Config{MetadataURL: fake.URL, Hook: "ours", ClassicBalancers: []string{"web"}}, fixedNode{n})
	if err != nil {
		t.Fatal(err)
	}
	provider.Machine.Update(func(d *cloud.Description) { d.ID, d.Region = "i-1", "us-east-1" })
	return fake, provider
}

func TestAThrottledCallIsNotRepeatedByTheSDK(t *testing.T) {
	fake, provider := setUp(t, &corev1.Node{})
	fake.Fail("", awsfake.Throttled(0))
	_, groupErr := provider.Group.Heartbeat(t.Context())
	_, balancerErr := provider.Balancers.Find(t.Context())
	if groupErr == nil || balancerErr == nil || len(fake.Calls()) != 2 {
		t.Errorf("got %v and %v after %d calls", groupErr, balancerErr, len(fake.Calls()))
	}
	fake.Fail("", awsfake.Fault{Code: "InternalFailure", Status: 500, Times: 1})
	if _, err := provider.Group.Name(t.Context()); err != nil {
		t.Errorf("another failure is not retried: %v", err)
	}
}

func TestOnlyTheAPIWithdrawsARootVolumeReplacement(t *testing.T) {
	replacement := departure.Notice{Source: departure.ASG, ID: asg.ReplacingRootVolume, Kind: asg.ReplacingRootVolume}
	inService, silent := departure.Reading{}, departure.Reading{Partial: true}
	for name, c := range map[string]struct {
		held, state    string
		metadata, want departure.Reading
	}{
		"it begins":                       {state: "ReplacingRootVolume", want: departure.Only(replacement)},
		"the API has not answered":        {held: replacement.ID, want: silent},
		"it failed, and the machine goes": {held: replacement.ID, state: "Terminating", want: silent},
		"it is over":                      {held: replacement.ID, state: "Pending:Wait", metadata: silent, want: inService},
		"standby ends without the API":    {held: "Standby", want: inService},
		"the API does not end a standby":  {held: "Standby", state: "InService", metadata: silent, want: silent},
	} {
		text, _ := departure.Encode(&departure.Record{Notices: []departure.Notice{{Source: departure.ASG, ID: c.held}}})
		n := &corev1.Node{}
		n.Annotations = map[string]string{departure.RecordAnnotation: text}
		fake, provider := setUp(t, n)
		if c.state != "" {
			fake.SetState("i-1", c.state)
			if _, err := provider.Group.Probe(t.Context(), true); err != nil {
				t.Fatal(err)
			}
		}
		if diff := cmp.Diff(c.want, provider.Machine.Metadata.(*metadata).rootVolume.amend(c.metadata)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

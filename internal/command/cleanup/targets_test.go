package cleanup

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/node"
	"github.com/nodesteward/nodesteward/test/lab/awsfake"
	"github.com/nodesteward/nodesteward/test/lab/kubefake"
)

const providerID = "aws:///us-east-1a/i-1"

// leftBalancers returns a record whose drain has left the target group "web" and the classic balancers.
func leftBalancers(t *testing.T, plan departure.Plan, classic ...string) (cloud *awsfake.Server, web string, record *departure.Record) {
	cloud = awsfake.ForTest(t)
	cloud.Setenv(t)
	web = cloud.AddTargetGroup("web", 0)
	record = &departure.Record{Plan: plan, Progress: departure.Progress{Leaving: time.Now()}}
	record.ToUndo.Targets = []departure.Target{{Kind: "target-group", Balancer: web, ID: "i-1", Port: 30080}}
	for _, name := range classic {
		record.ToUndo.AddTargets([]departure.Target{{Kind: "classic", Balancer: name, ID: "i-1"}})
	}
	return cloud, web, record
}

func markedNode(t *testing.T, providerID string, record *departure.Record) *corev1.Node {
	n := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Spec: corev1.NodeSpec{ProviderID: providerID}}
	if err := node.Mark(n, departure.State{Record: record}); err != nil {
		t.Fatal(err)
	}
	return n
}

func TestTargetsAreKeptUntilTheyAreRegistered(t *testing.T) {
	cloud, web, record := leftBalancers(t, departure.Plan{Action: departure.Drain, Voluntary: true}, "old", "deleted")
	cloud.AddClassic("old", 0)
	api := kubefake.New(markedNode(t, providerID, record))
	cleaner := newCleaner(api)
	cleaner.AWS, cleaner.DryRun = NewAWS(""), true
	cloud.OnCall(func(awsfake.Call) {
		if n, err := api.Nodes().Get(t.Context(), "a", metav1.GetOptions{}); err != nil || n.Spec.Unschedulable || len(n.Spec.Taints) > 0 {
			t.Errorf("AWS is called before the Node takes pods: %v, %v", n, err)
		}
	})

	if text := printed(t, cleaner.Run(t.Context())); strings.Count(text, "would register i-1") != 3 || len(cloud.Calls()) > 0 {
		t.Errorf("a dry run calls %v, and says:\n%s", cloud.Calls(), text)
	}
	cleaner.DryRun = false
	cloud.Fail("RegisterTargets", awsfake.Denied())
	if report := cleaner.Run(t.Context()); !report.Failed() || len(cloud.Registered("old")) != 1 {
		t.Errorf("while one balancer refuses:\n%s", printed(t, report))
	}
	cloud.Fail("RegisterTargets", awsfake.Fault{})
	text, err := json.Marshal(cleaner.Run(t.Context()).Entries)
	want := `[{"object":"node/a","removed":["annotation nodesteward.dev/departure"],"registered":["i-1 on port 30080 with target-group ` + web + `"]}]`
	if string(text) != want || err != nil || len(cloud.Registered(web)) != 1 {
		t.Errorf("the second run gives %s, %v", text, err)
	}
	if report := cleaner.Run(t.Context()); len(report.Entries) > 0 {
		t.Errorf("the third run:\n%s", printed(t, report))
	}
}

func TestANodeThatStaysCordonedStaysDeregistered(t *testing.T) {
	cloud, _, record := leftBalancers(t, departure.Plan{Action: departure.Retire, Deadline: time.Now().Add(time.Hour)})
	cleaner := newCleaner(kubefake.New(markedNode(t, providerID, record)))
	cleaner.AWS = NewAWS("")
	if text := printed(t, cleaner.Run(t.Context())); len(cloud.Calls()) > 0 || !strings.Contains(text, "stays cordoned") {
		t.Errorf("it calls %v, and says:\n%s", cloud.Calls(), text)
	}
}

func TestTheTargetsOfADeletedNode(t *testing.T) {
	going := &departure.Record{Plan: departure.Plan{Action: departure.Retire, TargetState: "Terminated"}}
	for name, c := range map[string]struct {
		node              *corev1.Node
		restartIn         time.Duration
		denied, unlisted  bool
		registered, stays bool
	}{
		"it came back":                 {node: markedNode(t, providerID, nil), registered: true},
		"AWS refuses":                  {node: markedNode(t, providerID, nil), denied: true, stays: true},
		"it came back, and is leaving": {node: markedNode(t, providerID, going), stays: true},
		"it has no providerID yet":     {node: markedNode(t, "", nil), stays: true},
		"another machine has its name": {node: markedNode(t, "aws:///us-east-1a/i-2", nil)},
		"its kubelet may yet start":    {restartIn: time.Minute, stays: true},
		"it is long gone":              {restartIn: -time.Hour},
		"the Nodes cannot be listed":   {restartIn: -time.Hour, unlisted: true, stays: true},
	} {
		cloud, web, record := leftBalancers(t, departure.Plan{Action: departure.Retire, RestartAt: time.Now().Add(c.restartIn)})
		text, _ := departure.Encode(record)
		objects := []runtime.Object{&coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
			Namespace: "system", Name: "departed-a", Labels: map[string]string{departure.KeepUntilLabel: "1"},
			Annotations: map[string]string{departure.RecordAnnotation: text, departure.NodeAnnotation: "a", departure.ProviderIDAnnotation: providerID},
		}}}
		if c.node != nil {
			objects = append(objects, c.node)
		}
		if c.denied {
			cloud.Fail("", awsfake.Denied())
		}
		api := kubefake.New(objects...)
		api.PrependReactor("list", "nodes", func(clienttesting.Action) (bool, runtime.Object, error) {
			return c.unlisted, nil, errors.New("etcd is down")
		})
		cleaner := newCleaner(api)
		cleaner.AWS = NewAWS("")
		report := cleaner.Run(t.Context())
		_, err := api.Leases("system").Get(t.Context(), "departed-a", metav1.GetOptions{})
		if (err == nil) != c.stays || (len(cloud.Registered(web)) > 0) != c.registered || report.Failed() != (c.denied || c.unlisted) {
			t.Errorf("%s: the targets are %v and reading the Lease gives %v, after:\n%s", name, cloud.Registered(web), err, printed(t, report))
		}
	}
}

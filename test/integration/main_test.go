//go:build integration

// Package integration tests the real binary against a real control plane. See docs/testing.md.
package integration

import (
	"context"
	"flag"
	"os"
	"sync"
	"testing"

	flowv1 "k8s.io/api/flowcontrol/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/test/lab"
)

// The tests mostly wait, so many more can run at once than there are cores.
const defaultParallel = "16"

var (
	// shared is the control plane of every scene that does not ask for its own. It starts on first use.
	shared     *lab.Cluster
	sharedOnce = sync.OnceValue(func() (err error) {
		if shared, err = lab.Start(context.Background(), lab.Options{}); err != nil {
			return err
		}
		return exemptAgents(shared)
	})
	// privateSlots bounds the private control planes, each of which costs 15 s of CPU to start.
	privateSlots = make(chan struct{}, 2)
)

func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", defaultParallel); err != nil {
		panic(err)
	}
	code := m.Run()
	if shared != nil {
		shared.Close()
	}
	os.Exit(code)
}

// exemptAgents keeps one scene's calls to a dead webhook from taking the API server's seats from the others,
// whose agents have the same account. A private control plane keeps its priority and fairness.
func exemptAgents(cluster *lab.Cluster) error {
	all := []string{"*"}
	_, err := cluster.Client.FlowcontrolV1().FlowSchemas().Create(context.Background(), &flowv1.FlowSchema{
		ObjectMeta: metav1.ObjectMeta{Name: "lab-agents"},
		Spec: flowv1.FlowSchemaSpec{
			PriorityLevelConfiguration: flowv1.PriorityLevelConfigurationReference{Name: flowv1.PriorityLevelConfigurationNameExempt},
			Rules: []flowv1.PolicyRulesWithSubjects{{
				Subjects: []flowv1.Subject{{
					Kind: flowv1.SubjectKindServiceAccount, ServiceAccount: &flowv1.ServiceAccountSubject{Namespace: lab.AgentNamespace, Name: "nodesteward"},
				}},
				ResourceRules: []flowv1.ResourcePolicyRule{{Verbs: all, APIGroups: all, Resources: all, Namespaces: all, ClusterScope: true}},
			}},
		},
	}, metav1.CreateOptions{})
	return err
}

// newScene makes the test parallel, and gives it a namespace of its own on the shared control plane.
func newScene(t *testing.T) *scene {
	t.Helper()
	t.Parallel()
	must(t, sharedOnce())
	return sceneOn(t, shared)
}

// newPrivateScene is newScene on a control plane of its own. It is for tests that stop the API server,
// register a webhook for every pod, or count all nodes.
func newPrivateScene(t *testing.T, options lab.Options) *scene {
	t.Helper()
	t.Parallel()
	privateSlots <- struct{}{}
	t.Cleanup(func() { <-privateSlots })
	cluster, err := lab.Start(t.Context(), options)
	must(t, err)
	t.Cleanup(cluster.Close)
	return sceneOn(t, cluster)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

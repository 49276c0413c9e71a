//go:build integration

package integration

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/test/lab"
)

func TestNodeConditionsFollowADrain(t *testing.T) {
	s := newPrivateScene(t, lab.Options{})
	node := s.node("a")
	s.pod("db")
	s.budget("db", 1)
	// The default manifest does not grant what the chart's drain.nodeConditions does.
	meta := metav1.ObjectMeta{Name: "conditions"}
	_, err := s.Client.RbacV1().ClusterRoles().Create(s.ctx, &rbacv1.ClusterRole{
		ObjectMeta: meta, Rules: []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"nodes/status"}, Verbs: []string{"patch"}}},
	}, metav1.CreateOptions{})
	must(t, err)
	_, err = s.Client.RbacV1().ClusterRoleBindings().Create(s.ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: meta.Name},
		Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: lab.AgentNamespace, Name: "nodesteward"}},
	}, metav1.CreateOptions{})
	must(t, err)
	agent := s.agent(node, "--node-conditions")
	waitFor := func(want ...corev1.NodeConditionType) {
		t.Helper()
		s.waitNode(node, "other conditions", func(n *corev1.Node) bool {
			var got []corev1.NodeConditionType
			for _, c := range n.Status.Conditions {
				if c.Status == corev1.ConditionTrue && c.Type != corev1.NodeReady {
					got = append(got, c.Type)
				}
			}
			return slices.Equal(slices.Sorted(slices.Values(got)), want)
		})
	}

	s.request(node, 0)
	waitFor(corev1.NodeDrainInProgress, corev1.NodeMaintenancePlanned)
	asgLiftBudget(s, "db")
	waitFor(corev1.NodeDrained, corev1.NodeMaintenancePlanned)
	requestWaitExit(s, requestStart(s, node, "--cancel"), 0)
	waitFor()

	admins := `{"status":{"conditions":[{"type":"MaintenancePlanned","status":"True","reason":"Admin"}]}}`
	_, err = s.Client.CoreV1().Nodes().Patch(s.ctx, node.Name, types.StrategicMergePatchType, []byte(admins), metav1.PatchOptions{}, "status")
	must(t, err)
	s.request(node, 0)
	waitFor(corev1.NodeDrained, corev1.NodeMaintenancePlanned)
	agent.Kill()
	if result := s.exec("cleanup", "--namespace="+s.namespace); result.Code != 0 || !containsAll(result.Stdout, "condition Drained") {
		t.Error(result)
	}
	waitFor(corev1.NodeMaintenancePlanned)
}

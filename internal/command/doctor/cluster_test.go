package doctor

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	asgtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	quantity "k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/lifespan"
)

// cluster has one of everything that the checks read, all of it healthy until a test changes it.
type cluster struct {
	node *corev1.Node
	// other runs the second web pod.
	other                 *corev1.Node
	report                departure.Report
	lifespan              lifespan.State
	agent                 *corev1.Pod
	autoscaler            *corev1.Pod
	hookPod               *corev1.Pod
	web                   []*corev1.Pod
	deployment            *appsv1.Deployment
	replicaSet            *appsv1.ReplicaSet
	budget                *policyv1.PodDisruptionBudget
	hpa                   *autoscalingv2.HorizontalPodAutoscaler
	daemonSet             *appsv1.DaemonSet
	service               *corev1.Service
	webService            *corev1.Service
	bindings              []runtime.Object
	hook                  admissionv1.ValidatingWebhook
	groups                groupPages
	more                  []runtime.Object
	probeWarning, rollout string
	// These leave the report, or the lifespan, off the Node.
	unreported, unpublished bool
}

func named(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{}, Annotations: map[string]string{}}
}

func ownedBy(kind, name string) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: kind, Name: name, Controller: new(true)}}
}

func runningPod(namespace, name, ownerKind, owner, app string) *corev1.Pod {
	p := &corev1.Pod{
		ObjectMeta: named(namespace, name),
		Spec:       corev1.PodSpec{NodeName: "a", Containers: []corev1.Container{{Name: "main", Image: "example.com/" + app + ":1"}}},
		Status:     corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
	}
	p.Labels["app"], p.OwnerReferences = app, ownedBy(ownerKind, owner)
	return p
}

func agentPod(name string) *corev1.Pod {
	p := runningPod("system", name, "DaemonSet", "agent", "nodesteward")
	p.Labels["app.kubernetes.io/name"], p.Labels["app.kubernetes.io/component"] = "nodesteward", "agent"
	p.Spec.Containers[0].Args = []string{"--surge=false"}
	return p
}

func selecting(key, value string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{key: value}}
}

func group(name string, instance string, tags ...string) asgtypes.AutoScalingGroup {
	g := asgtypes.AutoScalingGroup{AutoScalingGroupName: &name, MinSize: new(int32(0)), AvailabilityZones: []string{"us-east-1a"}}
	if instance != "" {
		g.Instances = []asgtypes.Instance{{InstanceId: &instance}}
	}
	for _, key := range tags {
		g.Tags = append(g.Tags, asgtypes.TagDescription{Key: &key})
	}
	return g
}

func binding(service, targetType string) runtime.Object {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "elbv2.k8s.aws/v1beta1", "kind": "TargetGroupBinding",
		"metadata": map[string]any{"namespace": "shop", "name": "k8s-" + service},
		"spec":     map[string]any{"targetType": targetType, "serviceRef": map[string]any{"name": service, "port": 80}},
	}}
}

// groupPages serves one group a page.
type groupPages []asgtypes.AutoScalingGroup

func (g groupPages) DescribeAutoScalingGroups(_ context.Context, in *autoscaling.DescribeAutoScalingGroupsInput, _ ...func(*autoscaling.Options)) (*autoscaling.DescribeAutoScalingGroupsOutput, error) {
	at := 0
	if in.NextToken != nil {
		at, _ = strconv.Atoi(*in.NextToken)
	}
	out := &autoscaling.DescribeAutoScalingGroupsOutput{AutoScalingGroups: g[at : at+1]}
	if at+1 < len(g) {
		out.NextToken = new(strconv.Itoa(at + 1))
	}
	return out, nil
}

// spareNode is of a kind that needs no agent.
func spareNode(name string) *corev1.Node {
	n := &corev1.Node{ObjectMeta: named("", name)}
	n.Labels["eks.amazonaws.com/compute-type"] = hybrid
	n.Status.Allocatable = corev1.ResourceList{corev1.ResourceCPU: quantity.MustParse("4"), corev1.ResourcePods: quantity.MustParse("2000")}
	return n
}

func healthyCluster() *cluster {
	c := &cluster{
		node:       &corev1.Node{ObjectMeta: named("", "a"), Spec: corev1.NodeSpec{ProviderID: "aws:///us-east-1a/i-0a"}},
		report:     departure.Report{Checks: []departure.Check{{Name: departure.CheckIMDS, OK: true}}},
		lifespan:   lifespan.State{Version: 1, Mode: lifespan.Enforce, Born: metav1.Now().Time, Ends: metav1.Now().Time, Policy: lifespan.DefaultPolicy()},
		agent:      agentPod("agent-a"),
		autoscaler: runningPod("system", "ca-1", "ReplicaSet", "ca", "cluster-autoscaler"),
		hookPod:    runningPod("system", "policy-1", "ReplicaSet", "policy", "policy"),
		deployment: &appsv1.Deployment{ObjectMeta: named("shop", "web"), Spec: appsv1.DeploymentSpec{Replicas: new(int32(2))}},
		replicaSet: &appsv1.ReplicaSet{ObjectMeta: named("shop", "web-1"), Spec: appsv1.ReplicaSetSpec{Replicas: new(int32(2))}},
		budget: &policyv1.PodDisruptionBudget{
			ObjectMeta: named("shop", "web"),
			Spec:       policyv1.PodDisruptionBudgetSpec{Selector: selecting("app", "web")},
			Status:     policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: 1, CurrentHealthy: 2, DesiredHealthy: 1, ExpectedPods: 2},
		},
		hpa: &autoscalingv2.HorizontalPodAutoscaler{ObjectMeta: named("shop", "web"), Spec: autoscalingv2.HorizontalPodAutoscalerSpec{
			ScaleTargetRef: autoscalingv2.CrossVersionObjectReference{Kind: "Deployment", Name: "web"},
		}},
		daemonSet:  &appsv1.DaemonSet{ObjectMeta: named("system", "logs")},
		service:    &corev1.Service{ObjectMeta: named("system", "policy"), Spec: corev1.ServiceSpec{Selector: map[string]string{"app": "policy"}}},
		webService: &corev1.Service{ObjectMeta: named("shop", "web"), Spec: corev1.ServiceSpec{Selector: map[string]string{"app": "web"}}},
		bindings:   []runtime.Object{binding("web", "ip")},
		hook: admissionv1.ValidatingWebhook{
			Name:              "policy.example.com",
			ClientConfig:      admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{Namespace: "system", Name: "policy"}},
			NamespaceSelector: selecting(corev1.LabelMetadataName, "shop"),
			ObjectSelector:    &metav1.LabelSelector{},
			Rules: []admissionv1.RuleWithOperations{{
				Operations: []admissionv1.OperationType{admissionv1.Create},
				Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
			}},
		},
		groups: groupPages{group("own", "i-0a", enabledTag, clusterTagPrefix+"prod", zoneTag)},
	}
	c.replicaSet.OwnerReferences, c.webService.Spec.Ports = ownedBy("Deployment", "web"), []corev1.ServicePort{{Port: 80}}
	c.daemonSet.Spec.Template.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	c.autoscaler.Spec.Containers[0].Command = []string{"./cluster-autoscaler", "--balance-similar-node-groups"}
	c.other = spareNode("b")
	c.node.Status.Allocatable = c.other.Status.Allocatable.DeepCopy()
	c.node.Status.Allocatable[corev1.ResourceCPU] = quantity.MustParse("8")
	c.addWebPods(2)[1].Spec.NodeName = c.other.Name
	return c
}

func (c *cluster) addWebPods(n int) []*corev1.Pod {
	for range n {
		p := runningPod("shop", fmt.Sprint("web-1-", len(c.web)), "ReplicaSet", "web-1", "web")
		p.Spec.ReadinessGates = []corev1.PodReadinessGate{{ConditionType: "target-health.elbv2.k8s.aws/k8s-web"}}
		p.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: 15}}}
		c.web = append(c.web, p)
	}
	return c.web[len(c.web)-n:]
}

func (c *cluster) server(t *testing.T) *apiServer {
	t.Helper()
	for key, doc := range map[string]any{departure.ReportAnnotation: c.report, lifespan.StateAnnotation: c.lifespan} {
		text, err := json.Marshal(doc)
		if err != nil {
			t.Fatal(err)
		}
		if _, set := c.node.Annotations[key]; !set {
			c.node.Annotations[key] = string(text)
		}
	}
	if c.unreported {
		delete(c.node.Annotations, departure.ReportAnnotation)
	}
	if c.unpublished {
		delete(c.node.Annotations, lifespan.StateAnnotation)
	}
	s := &apiServer{probeWarning: c.probeWarning, rollout: c.rollout}
	s.add(t, c.bindings...)
	s.add(t, c.node, c.other, c.agent, c.autoscaler, c.hookPod, c.deployment, c.replicaSet, c.budget, c.hpa, c.daemonSet, c.service, c.webService)
	s.add(t, &admissionv1.ValidatingWebhookConfiguration{ObjectMeta: named("", "policy"), Webhooks: []admissionv1.ValidatingWebhook{c.hook}})
	s.add(t, c.more...)
	for _, p := range c.web {
		s.add(t, p)
	}
	for _, name := range []string{"shop", "system"} {
		s.add(t, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelMetadataName: name}}})
	}
	return s
}

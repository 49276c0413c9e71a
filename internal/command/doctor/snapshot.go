package doctor

import (
	"slices"

	asgtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/net"

	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/node"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// snapshot is the cluster as the checks see it.
type snapshot struct {
	nodes        []*corev1.Node
	pods         []*pod // without those that are finished or terminating
	namespaces   []*corev1.Namespace
	services     []*corev1.Service
	volumes      []*corev1.PersistentVolume
	claims       []claim
	budgets      []*policyv1.PodDisruptionBudget
	deployments  []deployment
	replicaSets  []replicaSet
	statefulSets []*appsv1.StatefulSet
	daemonSets   []*appsv1.DaemonSet
	jobs         []job
	autoscalers  []*autoscalingv2.HorizontalPodAutoscaler
	webhooks     []webhook
	bindings     []targetGroupBinding
	groups       []asgtypes.AutoScalingGroup
	// probeWarnings came with the answer to the dry run of an eviction.
	probeWarnings []net.WarningHeader

	failed     map[resource]error
	scheduling scheduling
	// nodeSurges returns why a drain of the node would surge no pod, or nil.
	nodeSurges func(node string) error

	byWorkload  map[Object][]*pod
	byNamespace map[string][]*pod
	byLabel     map[podLabel][]*pod

	agents       map[string]*pod   // by node
	groupOf      map[string]string // by node
	templates    map[Object]template
	deploymentOf map[Object]*deployment
	accepts      map[Object][]string
	accessModes  map[Object][]corev1.PersistentVolumeAccessMode
}

type podLabel struct{ namespace, key, value string }

func (s *snapshot) missing(needs []resource) error {
	for _, r := range needs {
		// Claims only clear findings. Without them a pod with one counts as unable to surge.
		if err := s.failed[r]; err != nil && r != claims {
			return err
		}
	}
	return nil
}

// index ties pods to their workloads and labels, so that no check compares everything with everything.
func (s *snapshot) index() {
	s.pods = slices.DeleteFunc(s.pods, func(p *pod) bool { return p.ended })
	onFargate := map[string]bool{}
	s.groupOf = map[string]string{}
	var agentNamespaces cli.AgentNamespaces
	for _, n := range s.nodes {
		agentNamespaces.Add(n)
		s.groupOf[n.Name] = node.Group(n, "")
		onFargate[n.Name] = computeType(n) == fargate
	}
	owners := make(map[Object]Object, len(s.replicaSets))
	for _, rs := range s.replicaSets {
		owners[rs.Object] = rs.workload
	}
	s.byWorkload, s.byNamespace, s.byLabel = map[Object][]*pod{}, map[string][]*pod{}, map[podLabel][]*pod{}
	s.agents = map[string]*pod{}
	for _, p := range s.pods {
		if p.runs(ownAgent) && len(agentNamespaces) > 0 && !slices.Contains(agentNamespaces, p.namespace) {
			p.program = nil
		}
		if p.runs(ownAgent) && (p.ready || s.agents[p.node] == nil) {
			s.agents[p.node] = p
		}
		p.stays = p.stays || onFargate[p.node]
		if owner, ok := owners[p.workload]; ok {
			p.workload = owner
		}
		s.byWorkload[p.workload] = append(s.byWorkload[p.workload], p)
		s.byNamespace[p.namespace] = append(s.byNamespace[p.namespace], p)
		for key, value := range p.labels {
			label := podLabel{p.namespace, key, value}
			s.byLabel[label] = append(s.byLabel[label], p)
		}
	}
}

func (s *snapshot) indexWorkloads() {
	s.templates, s.deploymentOf = map[Object]template{}, map[Object]*deployment{}
	s.accessModes = map[Object][]corev1.PersistentVolumeAccessMode{}
	for i, d := range s.deployments {
		s.templates[d.Object], s.deploymentOf[d.Object] = d.template, &s.deployments[i]
	}
	for _, rs := range s.replicaSets {
		if rs.workload == rs.Object {
			s.templates[rs.Object] = rs.template
		}
	}
	for _, set := range s.statefulSets {
		s.templates[objectOf("StatefulSet", set)] = templateOf(workload.SpecOfStatefulSet(set))
	}
	for _, c := range s.claims {
		s.accessModes[c.Object] = c.modes
	}
}

// selected returns the pods of a namespace that a selector matches.
func (s *snapshot) selected(namespace string, selector labels.Selector) []*pod {
	candidates := s.byNamespace[namespace]
	requirements, _ := selector.Requirements()
	for _, r := range requirements {
		if values := r.ValuesUnsorted(); len(values) == 1 && (r.Operator() == selection.Equals || r.Operator() == selection.In) {
			if fewer := s.byLabel[podLabel{namespace, r.Key(), values[0]}]; len(fewer) < len(candidates) {
				candidates = fewer
			}
		}
	}
	return filter(candidates, func(p *pod) bool { return selector.Matches(p.labels) })
}

// perWorkload gives one finding for each workload with pods that match, however many they are.
func (s *snapshot) perWorkload(match func(*pod) bool, describe func([]*pod) Finding) []Finding {
	var found []Finding
	for owner, all := range s.byWorkload {
		if matched := filter(all, match); len(matched) > 0 {
			f := describe(matched)
			f.Object, f.pods = owner, matched
			found = append(found, f)
		}
	}
	return found
}

func filter[T any](items []T, keep func(T) bool) []T {
	var kept []T
	for _, item := range items {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}

// selectorOf treats a selector that does not parse as Kubernetes does: it matches nothing.
func selectorOf(selector *metav1.LabelSelector) labels.Selector {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		return labels.Nothing()
	}
	return parsed
}

func objectOf(kind string, meta metav1.Object) Object {
	return Object{Kind: kind, Namespace: meta.GetNamespace(), Name: meta.GetName()}
}

// objectFor names a workload in a finding.
func objectFor(ref workload.Ref) Object {
	return Object{Kind: ref.Kind, Namespace: ref.Namespace, Name: ref.Name}
}

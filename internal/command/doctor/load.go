package doctor

import (
	"context"
	"fmt"
	"slices"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/node"
)

// resource is a list that checks can need.
type resource string

const (
	nodes        resource = "nodes"
	pods         resource = "pods"
	namespaces   resource = "namespaces"
	services     resource = "services"
	volumes      resource = "persistentvolumes"
	claims       resource = "persistentvolumeclaims"
	budgets      resource = "poddisruptionbudgets"
	deployments  resource = "deployments"
	replicaSets  resource = "replicasets"
	statefulSets resource = "statefulsets"
	daemonSets   resource = "daemonsets"
	jobs         resource = "jobs"
	autoscalers  resource = "horizontalpodautoscalers"
	webhooks     resource = "webhook configurations"
	bindings     resource = "targetgroupbindings"
	groups       resource = "Auto Scaling groups"
	// probe is no list, but the dry run of an eviction.
	probe resource = "probe"
)

func (r resource) action() string {
	if r == probe {
		return "try the webhook"
	}
	return "list " + string(r)
}

// Shared saves a caller that needs the same lists from reading them twice.
type Shared struct {
	// Nodes, unless nil, are all of the cluster's.
	Nodes []*corev1.Node
	// OnPod, unless nil, sees every pod of the cluster.
	OnPod func(*corev1.Pod)
}

// load reads the lists that the checks need, all at once.
func load(ctx context.Context, api *kube.Client, aws GroupsAPI, wanted []check, shared Shared) *snapshot {
	s := &snapshot{failed: map[resource]error{}, scheduling: newScheduling()}
	s.nodeSurges = s.agentSurges
	needed := map[resource]bool{}
	for _, c := range wanted {
		for _, r := range c.needs {
			needed[r] = true
		}
	}
	var (
		wg sync.WaitGroup
		mu sync.Mutex
	)
	for r, read := range s.readers(ctx, api, aws, shared) {
		if !needed[r] {
			continue
		}
		wg.Go(func() {
			if err := read(); err != nil {
				mu.Lock()
				defer mu.Unlock()
				s.failed[r] = fmt.Errorf("%s: %w", r.action(), err)
			}
		})
	}
	wg.Wait()
	s.index()
	s.indexWorkloads()
	s.addRollouts(ctx, api)
	s.indexAccepted()
	return s
}

// readers each fill one field of the snapshot.
func (s *snapshot) readers(ctx context.Context, api *kube.Client, aws GroupsAPI, shared Shared) map[resource]func() error {
	const all = metav1.NamespaceAll
	readNodes := sync.OnceValue(into(ctx, &s.nodes, api.Nodes().List, node.Slim))
	if shared.Nodes != nil {
		s.nodes, readNodes = shared.Nodes, func() error { return nil }
	}
	readWebhooks := sync.OnceValue(func() error {
		var mutating, validating [][]webhook
		if err := into(ctx, &mutating, api.MutatingWebhookConfigurations().List, mutatingWebhooks)(); err != nil {
			return err
		}
		err := into(ctx, &validating, api.ValidatingWebhookConfigurations().List, validatingWebhooks)()
		s.webhooks = slices.Concat(append(mutating, validating...)...)
		return err
	})
	return map[resource]func() error{
		nodes: readNodes,
		pods: func() error {
			_ = readNodes() // a pod's promise depends on its Node; the checks that need one report the error
			rules := s.voluntaryRules()
			return into(ctx, &s.pods, api.Pods(all).List, func(p *corev1.Pod) *pod {
				if shared.OnPod != nil {
					shared.OnPod(p)
				}
				return newPod(p, rules, &s.scheduling)
			})()
		},
		namespaces:   into(ctx, &s.namespaces, api.Namespaces().List, whole[corev1.Namespace]),
		services:     into(ctx, &s.services, api.Services(all).List, whole[corev1.Service]),
		volumes:      into(ctx, &s.volumes, api.PersistentVolumes().List, whole[corev1.PersistentVolume]),
		claims:       into(ctx, &s.claims, api.PersistentVolumeClaims(all).List, newClaim),
		budgets:      into(ctx, &s.budgets, api.PodDisruptionBudgets(all).List, whole[policyv1.PodDisruptionBudget]),
		deployments:  into(ctx, &s.deployments, api.Deployments(all).List, newDeployment),
		replicaSets:  into(ctx, &s.replicaSets, api.ReplicaSets(all).List, newReplicaSet),
		statefulSets: into(ctx, &s.statefulSets, api.StatefulSets(all).List, whole[appsv1.StatefulSet]),
		daemonSets:   into(ctx, &s.daemonSets, api.DaemonSets(all).List, whole[appsv1.DaemonSet]),
		jobs:         into(ctx, &s.jobs, api.Jobs(all).List, newJob),
		autoscalers:  into(ctx, &s.autoscalers, api.HorizontalPodAutoscalers(all).List, whole[autoscalingv2.HorizontalPodAutoscaler]),
		webhooks:     readWebhooks,
		probe: func() error {
			_, _ = readNodes(), readWebhooks() // the check needs both, and reports their errors
			return s.probeWebhook(ctx, api)
		},
		bindings: func() (err error) {
			s.bindings, err = listBindings(ctx, api)
			return err
		},
		groups: func() (err error) {
			s.groups, err = listGroups(ctx, aws)
			return err
		},
	}
}

func into[L runtime.Object, Item, Kept any](ctx context.Context, kept *[]Kept, list kube.ListFunc[L], keep func(*Item) Kept) func() error {
	return func() (err error) {
		*kept, err = kube.Collect(ctx, list, metav1.ListOptions{Limit: kube.LargePage}, keep)
		return err
	}
}

func whole[T any](item *T) *T { return item }

// claim is a PersistentVolumeClaim's access modes.
type claim struct {
	Object
	modes []corev1.PersistentVolumeAccessMode
}

func newClaim(from *corev1.PersistentVolumeClaim) claim {
	return claim{objectOf("PersistentVolumeClaim", from), from.Spec.AccessModes}
}

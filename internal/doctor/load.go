package doctor

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	admissionclient "k8s.io/client-go/kubernetes/typed/admissionregistration/v1"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"
	autoscalingclient "k8s.io/client-go/kubernetes/typed/autoscaling/v2"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	policyclient "k8s.io/client-go/kubernetes/typed/policy/v1"
	"k8s.io/client-go/rest"

	"github.com/nodesteward/nodesteward/internal/paging"
)

// Clients are the API groups that the checks list.
type Clients struct {
	Core        coreclient.CoreV1Interface
	Apps        appsclient.AppsV1Interface
	Policy      policyclient.PolicyV1Interface
	Autoscaling autoscalingclient.AutoscalingV2Interface
	Admission   admissionclient.AdmissionregistrationV1Interface
}

// NewClients makes clients that share one connection. Each list has one page in flight,
// so config needs no rate limit.
func NewClients(config *rest.Config) (Clients, error) {
	conn, err := rest.HTTPClientFor(config)
	if err != nil {
		return Clients{}, fmt.Errorf("connect to the cluster: %w", err)
	}
	var errs []error
	return Clients{
		Core:        newClient(coreclient.NewForConfigAndClient, config, conn, &errs),
		Apps:        newClient(appsclient.NewForConfigAndClient, config, conn, &errs),
		Policy:      newClient(policyclient.NewForConfigAndClient, config, conn, &errs),
		Autoscaling: newClient(autoscalingclient.NewForConfigAndClient, config, conn, &errs),
		Admission:   newClient(admissionclient.NewForConfigAndClient, config, conn, &errs),
	}, errors.Join(errs...)
}

func newClient[C any](build func(*rest.Config, *http.Client) (C, error), config *rest.Config, conn *http.Client, errs *[]error) C {
	client, err := build(config, conn)
	*errs = append(*errs, err)
	return client
}

// resource is a list that checks can need.
type resource string

const (
	nodes        resource = "nodes"
	pods         resource = "pods"
	namespaces   resource = "namespaces"
	services     resource = "services"
	volumes      resource = "persistentvolumes"
	budgets      resource = "poddisruptionbudgets"
	deployments  resource = "deployments"
	replicaSets  resource = "replicasets"
	statefulSets resource = "statefulsets"
	daemonSets   resource = "daemonsets"
	autoscalers  resource = "horizontalpodautoscalers"
	webhooks     resource = "webhook configurations"
	groups       resource = "Auto Scaling groups"
)

// load reads the lists that the checks need, all at once.
func load(ctx context.Context, clients Clients, aws GroupsAPI, wanted []check) *snapshot {
	s := &snapshot{failed: map[resource]error{}}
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
	for r, read := range s.readers(ctx, clients, aws) {
		if !needed[r] {
			continue
		}
		wg.Go(func() {
			if err := read(); err != nil {
				mu.Lock()
				defer mu.Unlock()
				s.failed[r] = fmt.Errorf("list %s: %w", r, err)
			}
		})
	}
	wg.Wait()
	s.index()
	return s
}

// readers each fill one field of the snapshot.
func (s *snapshot) readers(ctx context.Context, c Clients, aws GroupsAPI) map[resource]func() error {
	const all = metav1.NamespaceAll
	return map[resource]func() error{
		nodes:        into(ctx, &s.nodes, c.Core.Nodes().List, slimNode),
		pods:         into(ctx, &s.pods, c.Core.Pods(all).List, newPod),
		namespaces:   into(ctx, &s.namespaces, c.Core.Namespaces().List, whole[corev1.Namespace]),
		services:     into(ctx, &s.services, c.Core.Services(all).List, whole[corev1.Service]),
		volumes:      into(ctx, &s.volumes, c.Core.PersistentVolumes().List, whole[corev1.PersistentVolume]),
		budgets:      into(ctx, &s.budgets, c.Policy.PodDisruptionBudgets(all).List, whole[policyv1.PodDisruptionBudget]),
		deployments:  into(ctx, &s.deployments, c.Apps.Deployments(all).List, newDeployment),
		replicaSets:  into(ctx, &s.replicaSets, c.Apps.ReplicaSets(all).List, newReplicaSet),
		statefulSets: into(ctx, &s.statefulSets, c.Apps.StatefulSets(all).List, whole[appsv1.StatefulSet]),
		daemonSets:   into(ctx, &s.daemonSets, c.Apps.DaemonSets(all).List, whole[appsv1.DaemonSet]),
		autoscalers:  into(ctx, &s.autoscalers, c.Autoscaling.HorizontalPodAutoscalers(all).List, whole[autoscalingv2.HorizontalPodAutoscaler]),
		webhooks: func() error {
			var mutating, validating [][]webhook
			if err := into(ctx, &mutating, c.Admission.MutatingWebhookConfigurations().List, mutatingWebhooks)(); err != nil {
				return err
			}
			err := into(ctx, &validating, c.Admission.ValidatingWebhookConfigurations().List, validatingWebhooks)()
			s.webhooks = slices.Concat(append(mutating, validating...)...)
			return err
		},
		groups: func() (err error) {
			s.groups, err = listGroups(ctx, aws)
			return err
		},
	}
}

func into[L runtime.Object, Item, Kept any](ctx context.Context, kept *[]Kept, list paging.ListFunc[L], keep func(*Item) Kept) func() error {
	return func() (err error) {
		*kept, err = paging.Collect(ctx, list, metav1.ListOptions{}, keep)
		return err
	}
}

func whole[T any](item *T) *T { return item }

// slimNode drops the image list, which is most of a Node's size.
func slimNode(n *corev1.Node) *corev1.Node {
	n.Status.Images, n.ManagedFields = nil, nil
	return n
}

package fleet

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/kube"
)

// api is as much of an API server as runs under a fake clock: versions, conflicts and pages.
// The integration tests use the real one.
type api struct {
	mu        sync.Mutex
	leases    map[string]*lease
	nodes     []corev1.Node
	version   int
	added     int
	skew      time.Duration // of its clock
	down      bool
	requests  int
	nodesRead int
	mostSlots int
	// missing says which workload is not back, if any.
	missing string
}

func newAPI(nodes int) *api {
	a := &api{leases: map[string]*lease{}}
	for range nodes {
		a.addNode(true)
	}
	time.Sleep(time.Hour)
	return a
}

func (a *api) now() metav1.Time { return metav1.NewTime(time.Now().Add(a.skew).Truncate(time.Second)) }

func (a *api) with(f func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	f()
}

func (a *api) addNode(ready bool) (makeReady func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	i := len(a.nodes)
	name := "node-" + strconv.Itoa(a.added)
	a.added++
	a.nodes = append(a.nodes, corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), CreationTimestamp: a.now()}})
	set := func() {
		a.nodes[i].Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	}
	if ready {
		set()
	}
	return func() { a.with(set) }
}

func (a *api) serve(handle func() error) error {
	// Latency, so that waiters act on lists that are out of date.
	time.Sleep(20 * time.Millisecond)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.requests++
	if a.down {
		return errors.New("connection refused")
	}
	return handle()
}

func (a *api) check(name, version string) error {
	switch stored := a.leases[name]; {
	case stored == nil:
		return apierrors.NewNotFound(coordinationv1.Resource("leases"), name)
	case version != "" && version != stored.ResourceVersion:
		return apierrors.NewConflict(coordinationv1.Resource("leases"), name, errors.New("modified"))
	}
	return nil
}

func (a *api) store(l *lease) {
	a.version++
	l.ResourceVersion = strconv.Itoa(a.version)
	a.leases[l.Name] = l.DeepCopy()
	slots := len(a.leases)
	if a.leases[finderLeaseName] != nil {
		slots--
	}
	a.mostSlots = max(a.mostSlots, slots)
}

type leaseClient struct {
	kube.Leases
	*api
}

func (c leaseClient) List(_ context.Context, options metav1.ListOptions) (*coordinationv1.LeaseList, error) {
	var list coordinationv1.LeaseList
	selector, err := labels.Parse(options.LabelSelector)
	if err != nil {
		return nil, err
	}
	return &list, c.serve(func() error {
		for _, l := range c.leases {
			if selector.Matches(labels.Set(l.Labels)) {
				list.Items = append(list.Items, *l.DeepCopy())
			}
		}
		return nil
	})
}

func (c leaseClient) Get(_ context.Context, name string, _ metav1.GetOptions) (l *lease, err error) {
	err = c.serve(func() error { l = c.leases[name].DeepCopy(); return c.check(name, "") })
	return l, err
}

func (c leaseClient) Create(_ context.Context, l *lease, _ metav1.CreateOptions) (*lease, error) {
	l = l.DeepCopy()
	return l, c.serve(func() error {
		if c.leases[l.Name] != nil {
			return apierrors.NewAlreadyExists(coordinationv1.Resource("leases"), l.Name)
		}
		l.UID, l.CreationTimestamp = types.UID("lease-"+strconv.Itoa(c.version)), c.now()
		c.store(l)
		return nil
	})
}

func (c leaseClient) Update(_ context.Context, l *lease, options metav1.UpdateOptions) (*lease, error) {
	l = l.DeepCopy()
	return l, c.serve(func() error {
		if err := c.check(l.Name, l.ResourceVersion); err != nil {
			return err
		}
		if options.FieldManager != "" {
			l.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: options.FieldManager, Time: new(c.now())}}
		}
		c.store(l)
		return nil
	})
}

func (c leaseClient) Delete(_ context.Context, name string, options metav1.DeleteOptions) error {
	return c.serve(func() error {
		err := c.check(name, ptr.Deref(ptr.Deref(options.Preconditions, metav1.Preconditions{}).ResourceVersion, ""))
		if err == nil {
			delete(c.leases, name)
		}
		return err
	})
}

func (leaseClient) DeleteCollection(context.Context, metav1.DeleteOptions, metav1.ListOptions) error {
	return nil
}

type nodeClient struct {
	kube.Nodes
	*api
}

func (c nodeClient) List(_ context.Context, options metav1.ListOptions) (*corev1.NodeList, error) {
	var list corev1.NodeList
	return &list, c.serve(func() error {
		from, _ := strconv.Atoi(options.Continue)
		to := min(from+int(options.Limit), len(c.nodes))
		list.Items = slices.Clone(c.nodes[from:to])
		c.nodesRead += to - from
		if to < len(c.nodes) {
			list.Continue, list.RemainingItemCount = strconv.Itoa(to), new(int64(len(c.nodes)-to))
		}
		return nil
	})
}

// Get gives the newest Node of that name.
func (c nodeClient) Get(_ context.Context, name string, _ metav1.GetOptions) (node *corev1.Node, err error) {
	err = c.serve(func() error {
		for _, n := range slices.Backward(c.nodes) {
			if n.Name == name {
				node = n.DeepCopy()
				return nil
			}
		}
		return apierrors.NewNotFound(corev1.Resource("nodes"), name)
	})
	return node, err
}

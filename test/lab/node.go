package lab

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/util/retry"

	"github.com/nodesteward/nodesteward/test/lab/imdsfake"
)

// Node is a simulated machine: a kubelet, an address on loopback and a metadata service.
type Node struct {
	Name, IP, InstanceID string
	IMDS                 *imdsfake.Server

	cluster  *Cluster
	template *corev1.Node

	mu      sync.Mutex
	kubelet context.Context // nil while the kubelet is stopped
	stop    context.CancelFunc
	stopped time.Time
	pods    map[types.UID]*podState
	// rules have the health of pods by their app.
	rules        map[string]healthRule
	restartsHeld bool
	// switches end what else runs on the machine.
	switches []func()
}

// NodeOption changes the Node that a kubelet registers.
type NodeOption func(*corev1.Node)

// NodeLabel sets a label.
func NodeLabel(key, value string) NodeOption {
	return func(node *corev1.Node) { node.Labels[key] = value }
}

// Instance gives the machine an ID that the cloud has chosen.
func Instance(id string) NodeOption {
	return func(node *corev1.Node) { node.Spec.ProviderID = "aws:///" + imdsfake.Zone + "/" + id }
}

// AddNode starts a machine and waits until its Node takes pods.
func (c *Cluster) AddNode(ctx context.Context, name string, options ...NodeOption) (*Node, error) {
	if err := c.watchPods(); err != nil {
		return nil, err
	}
	n := &Node{
		Name: name, IP: LoopbackIP(), InstanceID: fmt.Sprintf("i-0%016x", rand.Uint64()),
		cluster: c, pods: map[types.UID]*podState{},
	}
	n.template = n.describe()
	for _, option := range options {
		option(n.template)
	}
	if id, isEC2 := strings.CutPrefix(n.template.Spec.ProviderID, "aws:///"+imdsfake.Zone+"/"); isEC2 {
		n.InstanceID = id
	}
	n.rules = imageRules(n.template)
	var err error
	n.IMDS, err = imdsfake.Listen(net.JoinHostPort(n.IP, "0"), imdsfake.Identity{InstanceID: n.InstanceID, PrivateIP: n.IP})
	if err != nil {
		return nil, err
	}
	n.OnPowerOff(n.IMDS.Close)
	context.AfterFunc(c.ctx, n.PowerOff)
	c.mu.Lock()
	c.nodes[name] = n
	c.mu.Unlock()
	if err := n.StartKubelet(ctx); err != nil {
		return nil, err
	}
	return n, Wait(ctx, Patience, "node "+name+" to be ready", func() error {
		node, err := n.Get(ctx)
		if err != nil {
			return err
		}
		return Want(!HasTaint(node, corev1.TaintNodeNotReady), "it is tainted")
	})
}

// AdoptNode starts a machine for a Node that someone else has created. Pods may be bound to it already.
func (c *Cluster) AdoptNode(ctx context.Context, name string) (*Node, error) {
	// The name may be too long for a label.
	n, err := c.AddNode(ctx, name, func(node *corev1.Node) { delete(node.Labels, corev1.LabelHostname) })
	if err != nil {
		return nil, err
	}
	bound, err := c.Client.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + name})
	if err != nil {
		return nil, err
	}
	for _, pod := range bound.Items {
		if !slices.ContainsFunc(n.Runs(), func(run PodRun) bool { return run.Pod.UID == pod.UID }) {
			n.observe(&pod, false)
		}
	}
	return n, nil
}

func (n *Node) describe() *corev1.Node {
	room := corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse("16"), corev1.ResourceMemory: resource.MustParse("64Gi"),
		corev1.ResourcePods: resource.MustParse("300"),
	}
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: n.Name, Labels: map[string]string{
			corev1.LabelHostname: n.Name, corev1.LabelOSStable: "linux",
		}},
		Spec: corev1.NodeSpec{ProviderID: "aws:///" + imdsfake.Zone + "/" + n.InstanceID},
		Status: corev1.NodeStatus{
			Capacity: room, Allocatable: room,
			Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: n.IP}},
			NodeInfo:  corev1.NodeSystemInfo{BootID: string(uuid.NewUUID()), OperatingSystem: "linux", KubeletVersion: "v1.34.3"},
		},
	}
}

// Get reads the Node from the API server.
func (n *Node) Get(ctx context.Context) (*corev1.Node, error) {
	return n.cluster.Client.CoreV1().Nodes().Get(ctx, n.Name, metav1.GetOptions{})
}

// Update changes the Node as an administrator, and tries again after a conflict.
func (n *Node) Update(ctx context.Context, change func(*corev1.Node)) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		node, err := n.Get(ctx)
		if err != nil {
			return err
		}
		change(node)
		_, err = n.cluster.Client.CoreV1().Nodes().Update(ctx, node, metav1.UpdateOptions{})
		return err
	})
}

// StartKubelet starts the kubelet, unless it runs. Like a real one, it registers its Node only at this moment.
func (n *Node) StartKubelet(ctx context.Context) error {
	if n.KubeletRunning() {
		return nil
	}
	if err := n.register(ctx); err != nil {
		return fmt.Errorf("register node %s: %w", n.Name, err)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.runKubelet()
	return nil
}

// runKubelet needs the lock.
func (n *Node) runKubelet() {
	n.kubelet, n.stop = context.WithCancel(n.cluster.ctx)
	go n.heartbeat(n.kubelet)
	for _, pod := range n.pods {
		n.startWorker(pod)
	}
}

// StopKubelet stops the kubelet: no heartbeats, and no pod is started, signalled or finished.
func (n *Node) StopKubelet() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.kubelet != nil {
		n.stop()
		n.kubelet, n.stopped = nil, time.Now()
	}
}

// KubeletRunning reports whether the kubelet runs.
func (n *Node) KubeletRunning() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.kubelet != nil
}

// KubeletStopped returns when the kubelet was last stopped, or the zero time.
func (n *Node) KubeletStopped() time.Time {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.stopped
}

// Reboot restarts the kubelet with a new boot ID in the Node's status. The containers restart a moment after
// the Node is Ready. Until then their pods keep the status that they had, as on a real node.
func (n *Node) Reboot(ctx context.Context) error {
	n.StopKubelet()
	n.template.Status.NodeInfo.BootID = string(uuid.NewUUID())
	if err := n.register(ctx); err != nil {
		return fmt.Errorf("register node %s: %w", n.Name, err)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, state := range n.pods {
		if !state.Launched.IsZero() && state.Signalled.IsZero() {
			state.since, state.rebooted = time.Now().Add(restartDelay), true
			state.note(Creating)
		}
	}
	n.runKubelet()
	return nil
}

// OnPowerOff adds to what PowerOff ends.
func (n *Node) OnPowerOff(end func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.switches = append(n.switches, end)
}

// PowerOff ends the machine without warning: its kubelet, agents, servers and metadata service.
func (n *Node) PowerOff() {
	n.StopKubelet()
	n.mu.Lock()
	switches := n.switches
	n.switches = nil
	n.mu.Unlock()
	for _, end := range slices.Backward(switches) {
		end()
	}
}

// Remove ends the machine, and deletes its Node and the pods that are left on it.
func (n *Node) Remove(ctx context.Context) error {
	n.PowerOff()
	core := n.cluster.Client.CoreV1()
	if err := core.Nodes().Delete(ctx, n.Name, metav1.DeleteOptions{}); ignoreGone(err) != nil {
		return err
	}
	n.mu.Lock()
	pods := slices.Collect(maps.Values(n.pods))
	n.mu.Unlock()
	for _, state := range pods {
		if pod, gone := n.latest(state); !gone {
			if err := n.deletePod(ctx, pod); err != nil {
				return err
			}
		}
	}
	return nil
}

func (n *Node) register(ctx context.Context) error {
	node := n.template.DeepCopy()
	node.Status.Conditions = []corev1.NodeCondition{{
		Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady",
		LastHeartbeatTime: metav1.Now(), LastTransitionTime: metav1.Now(),
	}}
	nodes := n.cluster.Client.CoreV1().Nodes()
	if _, err := nodes.Create(ctx, node, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
		return err
	}
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		current, err := n.Get(ctx)
		if err != nil {
			return err
		}
		current.Status.Conditions, current.Status.NodeInfo = node.Status.Conditions, node.Status.NodeInfo
		_, err = nodes.UpdateStatus(ctx, current, metav1.UpdateOptions{})
		return err
	})
}

// heartbeat renews the node's Lease. The next beat makes up for one that fails.
func (n *Node) heartbeat(ctx context.Context) {
	leases := n.cluster.Client.CoordinationV1().Leases(corev1.NamespaceNodeLease)
	for sleep(ctx, 10*time.Second) {
		// The node controller ignores every renewal of a Lease that it has once seen without a renewal time.
		spec := coordinationv1.LeaseSpec{HolderIdentity: &n.Name, RenewTime: new(metav1.NowMicro())}
		lease, err := leases.Get(ctx, n.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			_, _ = leases.Create(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: n.Name}, Spec: spec}, metav1.CreateOptions{})
		} else if err == nil {
			lease.Spec = spec
			_, _ = leases.Update(ctx, lease, metav1.UpdateOptions{})
		}
	}
}

// HasTaint reports whether the node has a taint with the key.
func HasTaint(node *corev1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == key })
}

// sleep reports whether the time passed before the context ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

func ignoreGone(err error) error {
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}

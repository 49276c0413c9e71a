package otherdrains

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"

	"github.com/nodesteward/nodesteward/test/lab"
)

const (
	nodePoolLabel = "karpenter.sh/nodepool"

	account = `apiVersion: v1
kind: ServiceAccount
metadata: {namespace: kube-system, name: karpenter}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: karpenter}
roleRef: {kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, namespace: kube-system, name: karpenter}]
`
	nodeClass = `{apiVersion: karpenter.kwok.sh/v1alpha1, kind: KWOKNodeClass, metadata: {name: lab}, spec: {nodeRegistrationDelay: 5s}}`
	nodePool  = `apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: %[1]s}
spec:
  disruption: {consolidateAfter: Never, budgets: [{nodes: 100%%}]}
  template:
    metadata: {labels: {` + poolLabel + `: %[1]s}}
    spec:
      terminationGracePeriod: %[2]s
      nodeClassRef: {group: karpenter.kwok.sh, kind: KWOKNodeClass, name: lab}
      requirements:
        - {key: node.kubernetes.io/instance-type, operator: In, values: [c-2x-amd64-linux]}
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
`
)

// Karpenter is the real controller with its kwok provider, which only creates Node objects. The lab gives each a machine.
type Karpenter struct {
	*lab.Process
	cluster       *lab.Cluster
	pools, claims dynamic.ResourceInterface

	mu sync.Mutex
	// machines and claimed have all that each pool has ever had.
	machines map[string][]*lab.Node
	claimed  map[string]sets.Set[string]
}

// StartKarpenter takes its binary, and the folder with its CRDs. It works until ctx ends or the cluster is closed.
func StartKarpenter(ctx context.Context, c *lab.Cluster, binary, crds string) (*Karpenter, error) {
	// It listens on every interface, and with another provider it would call a real cloud.
	if err := lab.RequireIsolation(); err != nil {
		return nil, err
	}
	client, err := dynamic.NewForConfig(c.Config)
	if err != nil {
		return nil, err
	}
	version := schema.GroupVersion{Group: "karpenter.sh", Version: "v1"}
	k := &Karpenter{
		cluster: c, pools: client.Resource(version.WithResource("nodepools")), claims: client.Resource(version.WithResource("nodeclaims")),
		machines: map[string][]*lab.Node{}, claimed: map[string]sets.Set[string]{},
	}
	if err := InstallCRDs(ctx, c, crds); err != nil {
		return nil, err
	}
	err = lab.Wait(ctx, lab.Patience, "Karpenter's kinds to be served", func() error {
		return errors.Join(c.Apply(ctx, strings.NewReader("---\n"+nodeClass), "KWOKNodeClass"), k.follow(ctx))
	})
	if err != nil {
		return nil, err
	}
	kubeconfig, err := writeKubeconfig(ctx, c)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(binary)
	cmd.Env = []string{"HOME=" + c.Dir, "KUBECONFIG=" + kubeconfig, "DISABLE_LEADER_ELECTION=true"}
	if k.Process, err = c.StartProcess(cmd, filepath.Join(c.Dir, "karpenter.log")); err != nil {
		return nil, err
	}
	// The next round makes up for one that fails.
	go wait.UntilWithContext(ctx, func(ctx context.Context) { _ = k.follow(ctx) }, 500*time.Millisecond)
	return k, nil
}

// writeKubeconfig gives Karpenter an account of its own, by which its evictions are known.
func writeKubeconfig(ctx context.Context, c *lab.Cluster) (path string, err error) {
	if err := c.Apply(ctx, strings.NewReader(account), "ServiceAccount", "ClusterRoleBinding"); err != nil {
		return "", err
	}
	token, err := c.Client.CoreV1().ServiceAccounts(metav1.NamespaceSystem).CreateToken(ctx, "karpenter", &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	path = filepath.Join(c.Dir, "karpenter.kubeconfig")
	return path, c.WriteKubeconfig(path, token.Status.Token)
}

// InstallCRDs creates the definitions in a folder's YAML files.
func InstallCRDs(ctx context.Context, c *lab.Cluster, folder string) error {
	files, err := filepath.Glob(filepath.Join(folder, "*.yaml"))
	if err != nil || len(files) == 0 {
		return errors.Join(err, fmt.Errorf("there is no YAML file in %q", folder))
	}
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		if err := c.Apply(ctx, bytes.NewReader(text), "CustomResourceDefinition"); err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
	}
	return nil
}

// follow counts the NodeClaims, boots a machine for each new Node, and ends the machine of each deleted one.
func (k *Karpenter) follow(ctx context.Context) error {
	claims, err1 := k.claims.List(ctx, metav1.ListOptions{})
	nodes, err2 := k.cluster.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: nodePoolLabel})
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, claim := range claims.Items {
		pool := claim.GetLabels()[nodePoolLabel]
		k.claimed[pool] = k.claimed[pool].Union(sets.New(claim.GetName()))
	}
	for _, machines := range k.machines {
		for _, machine := range machines {
			listed := slices.ContainsFunc(nodes.Items, func(n corev1.Node) bool { return n.Name == machine.Name })
			if machine.KubeletRunning() && !listed {
				machine.PowerOff()
			}
		}
	}
	for _, n := range nodes.Items {
		pool := n.Labels[nodePoolLabel]
		if !slices.ContainsFunc(k.machines[pool], func(machine *lab.Node) bool { return machine.Name == n.Name }) {
			machine, err := k.cluster.AdoptNode(ctx, n.Name)
			if err != nil {
				return err
			}
			k.machines[pool] = append(k.machines[pool], machine)
		}
	}
	return nil
}

// Pool is a service on a NodePool of its own.
type Pool struct {
	*Service
	karpenter *Karpenter
	spare     []*lab.Node
}

// NewPool waits until the service runs. A grace period of 0 gives the NodePool none.
func (k *Karpenter) NewPool(ctx context.Context, options Options, terminationGracePeriod time.Duration) (*Pool, error) {
	p := &Pool{Service: newService(k.cluster, options), karpenter: k}
	p.nodes = func() []*lab.Node {
		k.mu.Lock()
		defer k.mu.Unlock()
		return slices.Concat(k.machines[p.Name], p.spare)
	}
	p.bought = func() int {
		k.mu.Lock()
		defer k.mu.Unlock()
		return k.claimed[p.Name].Len() - len(p.Old)
	}
	period := "null"
	if terminationGracePeriod > 0 {
		period = terminationGracePeriod.String()
	}
	if err := k.cluster.Apply(ctx, strings.NewReader(fmt.Sprintf(nodePool, p.Name, period)), "NodePool"); err != nil {
		return nil, err
	}
	return p, p.start(ctx)
}

func (p *Pool) patch(ctx context.Context, spec string) error {
	_, err := p.karpenter.pools.Patch(ctx, p.Name, types.MergePatchType, []byte(`{"spec":`+spec+`}`), metav1.PatchOptions{})
	return err
}

// Drift changes the NodePool's template, so that Karpenter replaces every node.
func (p *Pool) Drift(ctx context.Context) error {
	return p.patch(ctx, `{"template":{"metadata":{"annotations":{"image":"newer"}}}}`)
}

// Consolidate adds a spare node that Karpenter does not manage, and lets it consolidate.
func (p *Pool) Consolidate(ctx context.Context) error {
	spare, err := p.addNode(ctx)
	if err != nil {
		return err
	}
	p.spare = append(p.spare, spare)
	return p.patch(ctx, `{"disruption":{"consolidateAfter":"0s"}}`)
}

// DeleteNode is kubectl delete node.
func (p *Pool) DeleteNode(ctx context.Context) error {
	return p.cluster.Client.CoreV1().Nodes().Delete(ctx, p.Old[0].Name, metav1.DeleteOptions{})
}

// Notify gives the node a spot notice that only the agent sees.
func (p *Pool) Notify(context.Context) error {
	p.Old[0].IMDS.SetSpot("terminate", time.Now().Add(2*time.Minute))
	return nil
}

// Interrupt is a spot notice that both handle. The kwok provider has no queue, so this deletes the NodeClaim as the AWS provider does.
func (p *Pool) Interrupt(ctx context.Context) error {
	return errors.Join(p.Notify(ctx), p.karpenter.claims.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: nodePoolLabel + "=" + p.Name}))
}

// WaitGone waits until Karpenter has removed the old nodes.
func (p *Pool) WaitGone(ctx context.Context) error {
	return lab.Wait(ctx, patience, "the old nodes of "+p.Name+" to go", func() error {
		return lab.Want(!slices.ContainsFunc(p.Old, (*lab.Node).KubeletRunning), "one is left")
	})
}

// Case is one way in which Karpenter comes to drain nodes.
type Case struct {
	Name     string
	Replicas int32
	Begin    func(*Pool, context.Context) error
	// Needed is how many new nodes it takes.
	Needed int
}

// Cases are those that are measured.
func Cases() []Case {
	return []Case{
		{"drift", 1, (*Pool).Drift, 1},
		{"drift of three nodes", 3, (*Pool).Drift, 3},
		{"consolidation", 1, (*Pool).Consolidate, 0},
		{"a deleted Node", 1, (*Pool).DeleteNode, 1},
		{"a spot notice", 1, (*Pool).Interrupt, 1},
	}
}

// Run plays a case on a new pool, until its old nodes are gone.
func (k *Karpenter) Run(ctx context.Context, c Case, options Options) (Result, error) {
	options.Replicas = c.Replicas
	p, err := k.NewPool(ctx, options, 0)
	if err != nil {
		return Result{}, err
	}
	if err := c.Begin(p, ctx); err != nil {
		return Result{}, err
	}
	if err := p.WaitGone(ctx); err != nil {
		return Result{}, err
	}
	return p.WaitMoved(ctx)
}

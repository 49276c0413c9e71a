package roll

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/fleet"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/node"
	"github.com/nodesteward/nodesteward/internal/request"
)

// Selection is the nodes that a person has chosen: by name if there are Names, else by labels.
type Selection struct {
	Selector labels.Selector
	Names    []string
}

func (s Selection) hash() string {
	names := slices.Compact(slices.Sorted(slices.Values(s.Names)))
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, s.Selector, names)))
}

func listNodes(ctx context.Context, api *kube.Client) ([]*corev1.Node, error) {
	all := metav1.ListOptions{Limit: kube.LargePage}
	nodes, err := kube.Collect(ctx, api.Nodes().List, all, func(n *corev1.Node) *corev1.Node { return node.Slim(new(*n)) })
	if err != nil {
		return nil, fmt.Errorf("list nodes: %w", err)
	}
	slices.SortFunc(nodes, func(a, b *corev1.Node) int { return strings.Compare(a.Name, b.Name) })
	return nodes, nil
}

// pick takes Nodes that are sorted by name. It returns the selected ones, and the names for which there is none.
func (s Selection) pick(all []*corev1.Node) (nodes []*corev1.Node, missing []string, _ error) {
	named := map[string]bool{}
	for _, given := range s.Names {
		if byName(all, given) != nil {
			named[given] = true
			continue
		}
		var fitting []string
		for _, n := range all {
			if cli.Fits(given, n) {
				fitting = append(fitting, n.Name)
			}
		}
		name, err := cli.OneNode(given, fitting)
		if named[name] = true; len(fitting) == 0 {
			missing = append(missing, given)
		} else if err != nil {
			return nil, nil, err
		}
	}
	return slices.DeleteFunc(slices.Clone(all), func(n *corev1.Node) bool {
		return len(s.Names) > 0 && !named[n.Name] || !s.Selector.Matches(labels.Set(n.Labels))
	}), missing, nil
}

func byName(sorted []*corev1.Node, name string) *corev1.Node {
	i, found := slices.BinarySearchFunc(sorted, name, func(n *corev1.Node, name string) int { return strings.Compare(n.Name, name) })
	if found {
		return sorted[i]
	}
	return nil
}

// Rest returns the nodes that a halted roll has left as they were, and the flags that it was started with.
func Rest(ctx context.Context, api *kube.Client, namespace, id string) (names, flags []string, _ error) {
	agents, err := cli.FindAgents(ctx, api.Nodes(), namespace)
	if err != nil {
		return nil, nil, err
	}
	records, err := fleet.Rolls{Leases: agents.Leases(api.Leases)}.List(ctx)
	if err != nil {
		return nil, nil, fmt.Errorf("read the records of rolls: %w", err)
	}
	i := slices.IndexFunc(records, func(r *fleet.Roll) bool { return r.Request.ID == id && r.Request.Action.ReplacesOrReboots() })
	if i < 0 {
		return nil, nil, fmt.Errorf("no roll has had the id %q; nodesteward status names a halted one", id)
	}
	nodes, err := listNodes(ctx, api)
	for _, n := range nodes {
		state, _ := node.Load(n) // the new roll names an unreadable record
		switch current := request.Current(n); {
		case !records[i].HasYetToRoll(n.UID, n.Status.NodeInfo.BootID), state.Record.Irreversible():
		case current.ID == id && request.IsOpen(n):
			return nil, nil, fmt.Errorf("the roll %s has not ended on %s; wait, or run nodesteward roll %[2]s --cancel", id, n.Name)
		case current.RollLimit == 0 || !request.IsOpen(n):
			names = append(names, n.Name)
		}
	}
	if err == nil && len(names) == 0 {
		err = fmt.Errorf("the roll %s has left no node to roll", id)
	}
	return names, append(flagsOf(records[i].Request), "--"+records[i].Request.Action.String()), err
}

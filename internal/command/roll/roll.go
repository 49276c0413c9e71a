// Package roll asks the agents of a set of nodes to replace or reboot them, and watches them do it.
//
// A roll is nothing but a request with the same ID on each Node. The agents keep its limit, and halt it, through Leases.
package roll

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodesteward/nodesteward/internal/command/request"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/fleet"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/node"
)

// parallelWrites is how many Nodes are written at once.
const parallelWrites = 16

// Selection is the nodes that a person has chosen: by name if there are Names, else by labels.
type Selection struct {
	Selector labels.Selector
	Names    []string
}

func (s Selection) hash() string {
	names := slices.Compact(slices.Sorted(slices.Values(s.Names)))
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, s.Selector, names)))
}

// list returns the selected Nodes by name, and the names for which there is none.
func (s Selection) list(ctx context.Context, api *kube.Client) (nodes []*corev1.Node, missing []string, err error) {
	nodes, err = kube.Collect(ctx, api.Nodes().List, metav1.ListOptions{LabelSelector: s.Selector.String()}, func(n *corev1.Node) *corev1.Node {
		slim(n)
		return new(*n)
	})
	if err != nil {
		return nil, nil, fmt.Errorf("list nodes: %w", err)
	}
	nodes = slices.DeleteFunc(nodes, func(n *corev1.Node) bool { return len(s.Names) > 0 && !slices.Contains(s.Names, n.Name) })
	slices.SortFunc(nodes, func(a, b *corev1.Node) int { return strings.Compare(a.Name, b.Name) })
	missing = slices.DeleteFunc(slices.Clone(s.Names), func(name string) bool {
		return slices.ContainsFunc(nodes, func(n *corev1.Node) bool { return n.Name == name })
	})
	return nodes, missing, nil
}

func slim(n *corev1.Node) { n.ManagedFields, n.Status.Images = nil, nil }

func errMissing(names []string) error {
	return fmt.Errorf("found no node %q; nodesteward status lists them", names[0])
}

// Roll is a roll that is about to start, or is under way.
type Roll struct {
	// Request is what each node is asked.
	Request departure.Request
	// Joined is set if the roll was under way already.
	Joined bool
	// Nodes are those of its nodes that still exist.
	Nodes []*corev1.Node

	api *kube.Client
}

// Plan returns the roll that the same command has started, if that is not over, and else a new one. It changes nothing.
func Plan(ctx context.Context, api *kube.Client, selection Selection, wanted departure.Request, limit fleet.Limit) (*Roll, error) {
	nodes, missing, err := selection.list(ctx, api)
	if err != nil {
		return nil, err
	}
	if r := selection.rollOf(api, nodes, wanted.Action); r != nil {
		return r, nil
	}
	switch {
	case len(missing) > 0:
		return nil, errMissing(missing)
	case len(nodes) == 0:
		return nil, fmt.Errorf("no node has the labels %s", selection.Selector)
	}
	wanted.ID, wanted.RollLimit = request.NewID(), limit.Of(len(nodes))
	wanted.Roll = departure.Roll{Selection: selection.hash(), Size: len(nodes)}
	for _, n := range nodes {
		wanted.Roll.Newest = departure.Later(wanted.Roll.Newest, n.CreationTimestamp.UTC())
	}
	return &Roll{Request: wanted, Nodes: nodes, api: api}, nil
}

// Join returns the roll that the same command has started, and fails if that is over. The selection may by then match no node.
func Join(ctx context.Context, api *kube.Client, selection Selection, action departure.Action) (*Roll, error) {
	nodes, _, err := selection.list(ctx, api)
	if err != nil {
		return nil, err
	}
	if r := selection.rollOf(api, nodes, action); r != nil {
		return r, nil
	}
	return nil, errors.New("no roll is under way on these nodes; nodesteward history shows how each drain ended, and nodesteward status which nodes there are now")
}

// rollOf returns the roll of this selection that is under way on the nodes, or nil.
func (s Selection) rollOf(api *kube.Client, nodes []*corev1.Node, action departure.Action) *Roll {
	i := slices.IndexFunc(nodes, func(n *corev1.Node) bool {
		asked := request.Current(n)
		return asked.Roll.Selection == s.hash() && asked.Action == action && !stateOf(n, asked).State.ended()
	})
	if i < 0 {
		return nil
	}
	r := &Roll{Request: request.Current(nodes[i]), Joined: true, api: api}
	// A command that was killed may have left some of them without a request.
	r.Nodes = slices.DeleteFunc(nodes, func(n *corev1.Node) bool { return n.CreationTimestamp.After(r.Request.Roll.Newest) })
	return r
}

// unasked reports whether a node of the roll has never had its request.
func (r *Roll) unasked(n *corev1.Node) bool {
	state, _ := node.Load(n)
	return request.Current(n).ID != r.Request.ID && state.History.Last.Request != r.Request.ID
}

// Obstacle returns why one of the roll's nodes cannot be asked, or nil.
func (r *Roll) Obstacle(n *corev1.Node) error {
	if !r.unasked(n) {
		return nil
	}
	state, err := node.Load(n)
	switch other := request.Current(n); {
	case err != nil:
		return err
	case other.RollLimit > 0 && !stateOf(n, other).State.ended():
		return errors.New("it is in another roll; nodesteward roll --cancel ends that")
	case state.Record.Holds(departure.Requested, other.ID):
		return fmt.Errorf("it has a request to %s; nodesteward drain %s --cancel ends that", other.Action, n.Name)
	}
	return request.CheckAgent(n, r.Request)
}

// ToAsk returns the nodes that have yet to get the request, and can take it.
func (r *Roll) ToAsk() []*corev1.Node {
	return slices.DeleteFunc(slices.Clone(r.Nodes), func(n *corev1.Node) bool { return !r.unasked(n) || r.Obstacle(n) != nil })
}

// Start writes the request on those nodes.
func (r *Roll) Start(ctx context.Context) error {
	return each(r.ToAsk(), func(n *corev1.Node) error {
		_, err := request.Submit(ctx, node.New(r.api, n.Name), r.Request)
		return err
	})
}

// groupLabel is the one by which the node's agent goes.
func (r *Roll) groupLabel(n *corev1.Node) string {
	chosen := r.Request.GroupLabel
	if report, _ := departure.Decode[departure.Report](n.Annotations, departure.ReportAnnotation); report != nil && chosen == "" {
		chosen = report.GroupLabel
	}
	return node.GroupLabel(n, chosen)
}

// each does something to every node, side by side, and returns the first error. A Node that has been deleted is none.
func each(nodes []*corev1.Node, do func(*corev1.Node) error) error {
	var group errgroup.Group
	group.SetLimit(parallelWrites)
	for _, n := range nodes {
		group.Go(func() error {
			if err := do(n); err != nil && !apierrors.IsNotFound(err) {
				return fmt.Errorf("%s: %w", n.Name, err)
			}
			return nil
		})
	}
	return group.Wait()
}

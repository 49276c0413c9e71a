// Package roll asks the agents of a set of nodes to replace or reboot them, and watches them do it.
//
// A roll is a request with the same ID on each Node. The agents keep its limit, and halt it, through Leases.
// One more Lease keeps its result.
package roll

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/fleet"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/node"
	"github.com/nodesteward/nodesteward/internal/recovery"
	"github.com/nodesteward/nodesteward/internal/request"
)

// parallelWrites is how many Nodes are written at once. At 40 ms for a round trip, 3,000 take 2 s.
const parallelWrites = 64

// Roll is a roll that is about to start, or is under way.
type Roll struct {
	// Request is what each node is asked.
	Request departure.Request
	// Joined is set if the roll was under way already.
	Joined bool
	// Nodes are those of its nodes that still exist.
	Nodes []*corev1.Node
	// Cluster has every Node, as it was when the roll was planned.
	Cluster []*corev1.Node

	api       *kube.Client
	namespace string
	// record is nil for a new roll, and for one that v0.2.0 has started.
	record *fleet.Roll
	// rolledLately has the ID of the roll that each such node came from.
	rolledLately map[string]string
}

func (r *Roll) records() fleet.Rolls { return fleet.Rolls{Leases: r.api.Leases(r.namespace)} }

func (r *Roll) slots() *fleet.Slots {
	return fleet.New(fleet.Config{Leases: r.api.Leases(r.namespace), Nodes: r.api.Nodes(), Recovery: &recovery.Checker{API: r.api}})
}

// unasked reports whether a node of the roll has never had its request.
func (r *Roll) unasked(n *corev1.Node) bool {
	fate, _ := request.FateOf(n, r.Request.ID)
	return fate.Withdrawn && fate.Ended == nil
}

// Obstacle returns why one of the roll's nodes cannot be asked, or nil.
func (r *Roll) Obstacle(n *corev1.Node) error {
	if !r.unasked(n) {
		return nil
	}
	return r.obstacle(n)
}

func (r *Roll) obstacle(n *corev1.Node) error {
	if r.record != nil && r.record.Asked {
		return errors.New("it does not have this roll's request")
	}
	_, err := node.Load(n)
	switch other := request.Current(n); {
	case err != nil:
		return err
	case other.RollLimit > 0 && !stateOf(n, other).State.ended() && request.IsOpen(n):
		return errors.New("it is in another roll; nodesteward roll --cancel ends that")
	case other.RollLimit == 0 && request.IsOpen(n):
		return fmt.Errorf("it has a request to %s; nodesteward drain %s --cancel ends that", other.Action, n.Name)
	}
	if err := request.CheckAgent(n, r.Request); err != nil {
		return err
	}
	if namespace := departure.ReportIn(n.Annotations).Namespace; namespace != r.namespace {
		return fmt.Errorf("its agent is in the namespace %s, and this roll goes by %s; see --namespace", namespace, r.namespace)
	}
	return nil
}

// ToAsk returns the nodes that have yet to get the request, and can take it.
func (r *Roll) ToAsk() []*corev1.Node {
	return slices.DeleteFunc(slices.Clone(r.Nodes), func(n *corev1.Node) bool { return !r.canAsk(n) })
}

func (r *Roll) canAsk(n *corev1.Node) bool { return r.unasked(n) && r.obstacle(n) == nil }

// Start writes the request on those nodes, unless one has had another since the roll was planned.
// It expires if no agent takes it up within answerTimeout.
func (r *Roll) Start(ctx context.Context, answerTimeout time.Duration) error {
	nodes := r.ToAsk()
	if len(nodes) == 0 {
		return nil
	}
	if !r.Joined {
		record := &fleet.Roll{Request: r.Request}
		record.AddMembers(nodes)
		err := r.records().Create(ctx, record)
		if apierrors.IsAlreadyExists(err) {
			return errors.New("another command has just started a roll with this id; the same command joins it")
		} else if err != nil {
			return fmt.Errorf("nothing was started, because the roll's Lease cannot be created in the namespace %s: %w", r.namespace, err)
		}
	}
	err := each(nodes, func(n *corev1.Node) error {
		_, err := request.Submit(ctx, node.New(r.api, n.Name), n, r.Request, answerTimeout)
		return err
	})
	// Two commands that race would else each roll some of the nodes, at twice the limit.
	if errors.As(err, new(request.Changed)) && !r.Joined {
		return fmt.Errorf("the roll was withdrawn, because of %w", errors.Join(err, r.withdraw(ctx, nodes)))
	}
	if err == nil {
		err = r.records().Update(ctx, r.Request.ID, func(record *fleet.Roll) {
			record.Asked = true
			record.AddMembers(nodes) // a command that joins may add some
		})
	}
	if err != nil {
		return fmt.Errorf("some nodes have their request, and the same command asks the others: %w", err)
	}
	return nil
}

func (r *Roll) withdraw(ctx context.Context, nodes []*corev1.Node) error {
	return each(nodes, func(n *corev1.Node) error {
		_, err := request.Withdraw(ctx, node.New(r.api, n.Name), r.Request.ID)
		return err
	})
}

// ReadAgain keeps a roll from starting on some nodes only, after a question that may have been open for hours.
func (r *Roll) ReadAgain(ctx context.Context) error {
	nodes, err := listNodes(ctx, r.api)
	if err != nil {
		return fmt.Errorf("nothing was started, because %w", err)
	}
	for i, before := range r.Nodes {
		now := byName(nodes, before.Name)
		if now == nil || now.ResourceVersion == before.ResourceVersion || !r.canAsk(before) {
			continue
		}
		if err := cmp.Or(r.Obstacle(now), request.CheckUnchanged(before, now)); err != nil {
			return fmt.Errorf("nothing was started, because %s has changed since it was shown: %w", before.Name, err)
		}
		r.Nodes[i] = now
	}
	return nil
}

// group is the one by which the node's agent goes.
func (r *Roll) group(n *corev1.Node) fleet.Group {
	return fleet.GroupOf(n, cmp.Or(r.Request.GroupLabel, departure.ReportIn(n.Annotations).GroupLabel))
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

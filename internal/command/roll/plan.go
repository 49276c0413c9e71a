package roll

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/fleet"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/request"
)

// Choices is what a person has asked for.
type Choices struct {
	Selection Selection
	// Request has an ID only if the person has named the roll.
	Request departure.Request
	Limit   fleet.Limit
	// Namespace is the agents'. If it is empty, their reports say.
	Namespace string
	// OnlyJoin refuses to start a roll.
	OnlyJoin bool
}

// Plan returns the roll that has the chosen ID, or the one that the same command has started if that is not over.
// Otherwise it returns a new one. It changes nothing.
func Plan(ctx context.Context, api *kube.Client, c Choices) (*Roll, error) {
	all, err := listNodes(ctx, api)
	if err != nil {
		return nil, err
	}
	nodes, missing, err := c.Selection.pick(all)
	if err != nil {
		return nil, err
	}
	r := &Roll{api: api, namespace: c.Namespace, Nodes: nodes, Cluster: all}
	if r.namespace == "" {
		r.namespace = agentsNamespace(slices.Concat(nodes, all))
	}
	records, err := r.records().List(ctx)
	if err != nil {
		return nil, fmt.Errorf("read the records of rolls, which are Leases in the namespace %s: %w", r.namespace, err)
	}
	if err := r.join(ctx, c, records); err != nil || r.Joined {
		return r, err
	}
	switch {
	case c.OnlyJoin && c.Request.ID != "":
		return nil, fmt.Errorf("no roll has had the id %q in the namespace %s", c.Request.ID, r.namespace)
	case c.OnlyJoin:
		return nil, errors.New(
			"no roll is under way on these nodes; --id reports how a roll ended, nodesteward history shows each drain, " +
				"and nodesteward status which nodes there are now")
	case len(missing) > 0:
		return nil, cli.NoSuchNode(missing[0])
	case len(nodes) == 0:
		return nil, fmt.Errorf("no node has the labels %s", c.Selection.Selector)
	}
	r.Request = c.Request
	r.Request.ID, r.Request.RollLimit = cmp.Or(c.Request.ID, request.NewID()), c.Limit.Of(len(nodes))
	r.Request.Roll = departure.Roll{Selection: c.Selection.hash(), Size: len(nodes)}
	for _, n := range nodes {
		r.Request.Roll.Newest = departure.Later(r.Request.Roll.Newest, n.CreationTimestamp.UTC())
	}
	r.rolledLately = rolledLately(nodes, records)
	return r, nil
}

// agentsNamespace goes by the first Node with a report. The selected ones may all have been replaced.
func agentsNamespace(nodes []*corev1.Node) string {
	for _, n := range nodes {
		if namespace := departure.ReportIn(n.Annotations).Namespace; namespace != "" {
			return namespace
		}
	}
	return cli.DefaultNamespace
}

// join makes r the roll that the choices name, if there is one.
func (r *Roll) join(ctx context.Context, c Choices, records []*fleet.Roll) error {
	id := c.Request.ID
	isSame := func(asked departure.Request) bool {
		return asked.Roll.Selection == c.Selection.hash() && asked.Action == c.Request.Action
	}
	for _, n := range r.Nodes {
		asked := request.Current(n)
		if isSame(asked) && (id == "" || asked.ID == id) && !stateOf(n, asked).State.ended() {
			r.Request, r.Joined = asked, true
		}
	}
	if !r.Joined && id == "" {
		// The last nodes may be gone, while their slots still wait.
		i := slices.IndexFunc(records, func(record *fleet.Roll) bool { return isSame(record.Request) })
		if i >= 0 && records[i].Result == nil {
			slots, err := r.slots().RollSlots(ctx, records[i].Request.ID)
			if err != nil {
				return fmt.Errorf("read the fleet's slots: %w", err)
			}
			r.Request, r.Joined = records[i].Request, len(slots) > 0
		}
	}
	if r.Joined {
		id = r.Request.ID
	}
	if i := slices.IndexFunc(records, func(record *fleet.Roll) bool { return record.Request.ID == id }); i >= 0 && id != "" {
		r.record = records[i]
		if !r.Joined && !isSame(r.record.Request) {
			return fmt.Errorf("the id %q belongs to a roll of other nodes, or with another action; choose a new one", id)
		}
		if !r.Joined {
			r.Request, r.Joined = r.record.Request, true
		}
	}
	if r.Joined {
		r.Nodes = slices.DeleteFunc(r.Nodes, func(n *corev1.Node) bool { return n.CreationTimestamp.After(r.Request.Roll.Newest) })
	}
	return nil
}

// rolledLately says for each Node that a roll has brought about within the hour which roll that was.
func rolledLately(nodes []*corev1.Node, records []*fleet.Roll) map[string]string {
	byUID, byName := map[string]string{}, map[string]string{}
	for _, record := range slices.Backward(records) {
		for _, rolled := range record.Rolled {
			if time.Since(rolled.At) < fleet.RolledWithin {
				byUID[string(rolled.UID)] = record.Request.ID
			}
		}
	}
	for _, n := range nodes {
		if id := byUID[string(n.UID)]; id != "" {
			byName[n.Name] = id
		}
	}
	return byName
}

// CheckNotRepeated returns an error if a roll has replaced or rebooted one of the nodes within the hour.
// A job that runs the same command again would else roll the pool twice.
func (r *Roll) CheckNotRepeated() error {
	i := slices.IndexFunc(r.Nodes, func(n *corev1.Node) bool { return r.rolledLately[n.Name] != "" })
	if i < 0 {
		return nil
	}
	name := r.Nodes[i].Name
	return fmt.Errorf("nothing was started, because the roll %s has replaced or rebooted %s within the hour, such as %s; "+
		"to roll them again, pass --id with a new name", r.rolledLately[name], cli.Count(len(r.rolledLately), "node"), name)
}

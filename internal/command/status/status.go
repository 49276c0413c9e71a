// Package status reads what the agents publish on their Nodes into one view of the fleet.
package status

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/cloud/aws"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/lifespan"
	"github.com/nodesteward/nodesteward/internal/node"
	"github.com/nodesteward/nodesteward/internal/otherdrain"
	"github.com/nodesteward/nodesteward/internal/request"
	"github.com/nodesteward/nodesteward/internal/startup"
)

// Node is one row: a Node, or the record of one that its agent deleted.
type Node struct {
	Name string `json:"name"`
	UID  string `json:"uid,omitempty"`
	// Deleted is when the agent deleted the Node. It is zero while the Node exists.
	Deleted time.Time `json:"deleted,omitzero"`
	// State and Problems sum up the rest of the row.
	State    State    `json:"state"`
	Problems []string `json:"problems,omitempty"`
	// Ready is nil for a deleted Node.
	Ready         *bool     `json:"ready,omitempty"`
	NotReadySince time.Time `json:"notReadySince,omitzero"`
	Cordoned      bool      `json:"cordoned,omitempty"`
	Group         string    `json:"group,omitempty"`
	Machine
	// Release is empty if no agent has reported.
	Release string            `json:"release,omitempty"`
	Checks  []departure.Check `json:"checks,omitempty"`
	// AgentDown is set if the agent that wrote the report has no ready pod.
	AgentDown bool `json:"agentDown,omitempty"`

	Born           time.Time     `json:"born,omitzero"`
	Ends           time.Time     `json:"ends,omitzero"`
	LifespanMode   lifespan.Mode `json:"lifespanMode,omitempty"`
	ProtectedUntil time.Time     `json:"protectedUntil,omitzero"`
	// Gated is set while the Node has the start-up taint.
	Gated bool `json:"gated,omitempty"`

	Departure *departure.Record `json:"departure,omitempty"`
	// OtherDrain is a drain that another tool runs.
	OtherDrain departure.OtherDrain `json:"otherDrain,omitzero"`
	Last       departure.Summary    `json:"last,omitzero"`
	RetryAt    time.Time            `json:"retryAt,omitzero"`
	// Unreadable says which annotations could not be read. Their part of the row is unknown, not empty.
	Unreadable []string `json:"unreadable,omitempty"`

	// reportDue is when its agent should have reported. It is zero on a node that gets no agent.
	reportDue time.Time
	request   departure.Request
	uid       types.UID
	bootID    string
	// takesStamps and expires are from its agent's report.
	takesStamps, expires bool
}

// Machine is what a node runs on. A field is empty if neither its agent nor its labels say.
type Machine struct {
	Instance string `json:"instance,omitempty"`
	Type     string `json:"type,omitempty"`
	Zone     string `json:"zone,omitempty"`
	// Purchase is "spot", "on-demand" or another of EC2's words.
	Purchase string `json:"purchase,omitempty"`
}

func machineOf(n *corev1.Node) Machine {
	instance := node.Instance(n)
	return Machine{
		Instance: cmp.Or(instance.ID, aws.InstanceID(n.Spec.ProviderID)),
		Type:     instance.Type,
		Zone:     instance.Zone,
		Purchase: instance.LifeCycle,
	}
}

func fromNode(n *corev1.Node) Node {
	row := Node{Name: n.Name, UID: string(n.UID), Machine: machineOf(n), Born: n.CreationTimestamp.Time, Gated: startup.Gated(n)}
	row.Ready, row.Cordoned, row.Group = new(node.IsReady(n)), n.Spec.Unschedulable, node.Group(n, "")
	for _, c := range n.Status.Conditions {
		if c.Type == corev1.NodeReady && !*row.Ready {
			row.NotReadySince = c.LastTransitionTime.Time
		}
	}
	if !node.NeedsNoAgent(n) && n.Labels[corev1.LabelOSStable] != "windows" {
		row.reportDue = n.CreationTimestamp.Add(node.AgentStartTime)
	}

	report, err := departure.Decode[departure.Report](n.Annotations, departure.ReportAnnotation)
	if row.readable(err) && report != nil {
		row.Release, row.Checks = cmp.Or(report.Release, "unknown"), report.Checks
		row.takesStamps, row.expires = report.TakesStamps, report.Expires
		// A report outlives its agent.
		if otherdrain.IsMarked(n, report.OtherDrain) {
			row.OtherDrain = report.OtherDrain
		}
		if launched := report.Instance.Launched; !launched.IsZero() && launched.Before(row.Born) {
			row.Born = launched
		}
	}
	if state, err := lifespan.Read(n); !errors.Is(err, lifespan.ErrUnpublished) && row.readable(err) {
		row.Born, row.Ends, row.LifespanMode = state.Born, state.Ends, state.Mode
	}
	if text, ok := n.Annotations[lifespan.ProtectedUntilAnnotation]; ok {
		row.ProtectedUntil, err = time.Parse(time.RFC3339, text)
		if err != nil {
			row.readable(fmt.Errorf("annotation %s is unreadable: %w", lifespan.ProtectedUntilAnnotation, err))
		}
	}
	past, err := departure.Decode[departure.Past](n.Annotations, departure.PastAnnotation)
	if row.readable(err) && past != nil {
		row.Last, row.RetryAt = past.Last, past.RetryAt
	}
	row.Departure, err = departure.Decode[departure.Record](n.Annotations, departure.RecordAnnotation)
	row.readable(err)
	row.request, row.uid, row.bootID = request.Current(n), n.UID, n.Status.NodeInfo.BootID
	return row
}

func fromLease(l *coordinationv1.Lease) Node {
	row := Node{
		Name:    cmp.Or(l.Annotations[departure.NodeAnnotation], strings.TrimPrefix(l.Name, departure.DepartedLeasePrefix)),
		Deleted: l.CreationTimestamp.Time,
		// The Lease has a copy of the Node's report.
		Machine: machineOf(&corev1.Node{ObjectMeta: l.ObjectMeta}),
	}
	var err error
	row.Departure, err = departure.Decode[departure.Record](l.Annotations, departure.RecordAnnotation)
	if row.readable(err) && row.Departure != nil {
		row.UID = row.Departure.NodeUID
		// A machine that gets the name of an earlier one writes to the same Lease, which is then older.
		for _, step := range row.Departure.Progress.Steps {
			if step.At.After(row.Deleted) {
				row.Deleted = step.At
			}
		}
	}
	return row
}

// readable notes err on the row, if there is one.
func (n *Node) readable(err error) bool {
	if err != nil {
		n.Unreadable = append(n.Unreadable, err.Error())
	}
	return err == nil
}

package fleet

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube"
)

const (
	// rollRecordLabel holds when the Lease was created, in Unix seconds. Waiting agents do not list these Leases.
	rollRecordLabel      = "nodesteward.dev/roll-started"
	rollRecordAnnotation = "nodesteward.dev/roll-record"

	// RolledWithin is how long a roll remembers the Nodes that it has brought about.
	RolledWithin = time.Hour
	// These keep the annotation under the API server's 256 KiB, with 5,000 members.
	maxRolled, maxFailed = 500, 50
)

// Roll is what outlasts a roll's requests and Nodes. Its Lease is kept for 30 days.
type Roll struct {
	departure.Versioned
	// Request has only its ID if the roll was started by v0.2.0.
	Request departure.Request `json:"request"`
	Started time.Time         `json:"started"`
	// Members has a short hash of each of its Nodes, sorted. The Nodes themselves forget a roll with their next request.
	Members []string `json:"members,omitempty"`
	// Asked is set once every node has had its request.
	Asked  bool         `json:"asked,omitempty"`
	Rolled []RolledNode `json:"rolled,omitempty"`
	Failed []FailedNode `json:"failed,omitempty"`
	// Result is set once a command has seen the roll end.
	Result *RollResult `json:"result,omitempty"`
}

// RolledNode is a node that was rebooted or replaced. Successor and UID are those of the Node that followed it.
type RolledNode struct {
	Node      string    `json:"node"`
	Successor string    `json:"successor"`
	UID       types.UID `json:"uid"`
	At        time.Time `json:"at"`
}

// FailedNode is a node on which a roll failed.
type FailedNode struct {
	Node   string `json:"node"`
	Reason string `json:"reason"`
}

// RollResult counts the nodes of a roll that has ended.
type RollResult struct {
	Done    int `json:"done"`
	Failed  int `json:"failed"`
	Skipped int `json:"skipped"`
}

// AddMembers takes the Nodes as they are before they are rolled.
func (r *Roll) AddMembers(nodes []*corev1.Node) {
	for _, n := range nodes {
		r.Members = append(r.Members, r.member(n.UID, n.Status.NodeInfo.BootID))
	}
	slices.Sort(r.Members)
	r.Members = slices.Compact(r.Members)
}

// HasYetToRoll reports whether a Node is a member that has not been replaced or rebooted since.
func (r *Roll) HasYetToRoll(uid types.UID, bootID string) bool {
	_, found := slices.BinarySearch(r.Members, r.member(uid, bootID))
	return found
}

func (r *Roll) member(uid types.UID, bootID string) string {
	if r.Request.Action != departure.Reboot {
		bootID = ""
	}
	sum := sha256.Sum256([]byte(string(uid) + bootID))
	return base64.StdEncoding.EncodeToString(sum[:6])
}

func (r *Roll) addRolled(name string, successor *corev1.Node) {
	r.Rolled = slices.DeleteFunc(r.Rolled, func(n RolledNode) bool { return n.Node == name || time.Since(n.At) > RolledWithin })
	r.Rolled = append(r.Rolled, RolledNode{name, successor.Name, successor.UID, time.Now().UTC().Truncate(time.Second)})
	r.Rolled = r.Rolled[max(len(r.Rolled)-maxRolled, 0):]
}

// AddFailed keeps the first reason for each node.
func (r *Roll) AddFailed(name, reason string) {
	if len(r.Failed) < maxFailed && !slices.ContainsFunc(r.Failed, func(n FailedNode) bool { return n.Node == name }) {
		r.Failed = append(r.Failed, FailedNode{name, fmt.Sprintf("%.1000s", reason)})
	}
}

// Rolls keeps the records of rolls in the agents' namespace.
type Rolls struct{ Leases kube.Leases }

func rollRecordName(id string) string { return fmt.Sprintf("roll-%.8x", sha256.Sum256([]byte(id))) }

func readRoll(l *lease) (*Roll, error) {
	var roll Roll
	if err := json.Unmarshal([]byte(l.Annotations[rollRecordAnnotation]), &roll); err != nil {
		return nil, fmt.Errorf("the Lease %s is unreadable: %w", l.Name, err)
	}
	return &roll, nil
}

func writeRoll(l *lease, roll *Roll) error {
	text, err := json.Marshal(roll)
	if err == nil {
		kept := departure.KeepUnknown[Roll](l.Annotations[rollRecordAnnotation], string(text))
		metav1.SetMetaDataAnnotation(&l.ObjectMeta, rollRecordAnnotation, kept)
	}
	return err
}

// Get returns nil if no roll has had this ID.
func (r Rolls) Get(ctx context.Context, id string) (*Roll, error) {
	l, err := r.Leases.Get(ctx, rollRecordName(id), metav1.GetOptions{})
	if err != nil {
		return nil, kube.IgnoreNotFound(err)
	}
	return readRoll(l)
}

// List returns the rolls whose Leases can be read, the newest first.
func (r Rolls) List(ctx context.Context) ([]*Roll, error) {
	rolls, err := kube.Collect(ctx, r.Leases.List, metav1.ListOptions{LabelSelector: rollRecordLabel}, func(l *lease) *Roll {
		roll, _ := readRoll(l)
		return roll
	})
	rolls = slices.DeleteFunc(rolls, func(roll *Roll) bool { return roll == nil })
	slices.SortFunc(rolls, func(a, b *Roll) int { return b.Started.Compare(a.Started) })
	return rolls, err
}

// Create fails if a roll has had this ID. It also deletes old records, so that they do not add up.
func (r Rolls) Create(ctx context.Context, roll *Roll) error {
	roll.Started = time.Now().UTC().Truncate(time.Second)
	l := &lease{ObjectMeta: metav1.ObjectMeta{
		Name: rollRecordName(roll.Request.ID), Labels: map[string]string{rollRecordLabel: strconv.FormatInt(roll.Started.Unix(), 10)},
	}}
	if err := writeRoll(l, roll); err != nil {
		return err
	}
	created, err := r.Leases.Create(ctx, l, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	old := metav1.ListOptions{
		LabelSelector: fmt.Sprintf("%s<%d", rollRecordLabel, max(created.CreationTimestamp.Add(-keepHalts).Unix(), 0)),
	}
	_ = r.Leases.DeleteCollection(ctx, metav1.DeleteOptions{}, old) // the next roll deletes what this one misses
	return nil
}

// Update changes a roll's record, and makes one if it has none.
func (r Rolls) Update(ctx context.Context, id string, change func(*Roll)) error {
	return retry.OnError(retry.DefaultBackoff, isRace, func() error {
		l, err := r.Leases.Get(ctx, rollRecordName(id), metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			roll := &Roll{Request: departure.Request{ID: id}}
			change(roll)
			return r.Create(ctx, roll)
		} else if err != nil {
			return err
		}
		roll, err := readRoll(l)
		if err != nil {
			roll = &Roll{Request: departure.Request{ID: id}} // a damaged record must not keep a slot taken
		}
		change(roll)
		if err := writeRoll(l, roll); err != nil {
			return err
		}
		_, err = r.Leases.Update(ctx, l, metav1.UpdateOptions{})
		return err
	})
}

func (s *Slots) noteInRoll(ctx context.Context, id string, change func(*Roll)) error {
	if id == "" {
		return nil
	}
	if err := (Rolls{s.config.Leases}).Update(ctx, id, change); err != nil {
		return fmt.Errorf("update the roll's record: %w", err)
	}
	return nil
}

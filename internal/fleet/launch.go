package fleet

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/node"
)

const (
	// An agent may not touch another Node. So the agent that launches a machine keeps a Lease for that machine's own agent to follow.
	launchAnnotation = "nodesteward.dev/launch"
	// keepOrphans is how long a group's size before a launch says anything about the size that it should have.
	keepOrphans = 24 * time.Hour
)

// launch is the value of launchAnnotation.
type launch struct {
	departure.Versioned
	Launch
}

// Launch is a machine that an agent has asked its group for.
type Launch struct {
	Token string `json:"-"`
	// Node holds the Lease. It is empty for an orphan: a launch whose node has gone or has let go, which any agent of the group may end.
	Node  string `json:"-"`
	Group string `json:"group,omitempty"`
	// Instance is empty until the cloud has answered.
	Instance string `json:"instance,omitempty"`
	// Surplus asks the instance's agent to drain its node and end its machine. That agent takes the Lease over, and deletes it at the end.
	Surplus bool `json:"surplus,omitempty"`
	// Before is zero once the holder is about to shrink the group itself.
	Before departure.GroupSize `json:"before,omitzero"`
	// Replaces is the old machine, unless that stays after all.
	Replaces string `json:"replaces,omitempty"`

	lease *lease
}

// IsOrphan reports whether no node holds the launch.
func (l Launch) IsOrphan() bool { return l.Node == "" }

// Equal reports whether two readings show the same launch, unchanged.
func (l Launch) Equal(other Launch) bool {
	l.lease, other.lease = nil, nil
	return l == other
}

func launchName(token string) string { return "launch-" + token }

func launchOf(l *lease) (stored launch) {
	_ = json.Unmarshal([]byte(l.Annotations[launchAnnotation]), &stored) // an unreadable one asks for nothing
	stored.Token, stored.Node, stored.lease = strings.TrimPrefix(l.Name, launchName("")), holder(l), l
	return stored
}

// LaunchIn returns the launch in a Lease, if it is of that kind.
func LaunchIn(meta metav1.ObjectMeta) (_ Launch, found bool) {
	return launchOf(&lease{ObjectMeta: meta}).Launch, meta.Labels[roleLabel] == roleLaunch
}

func setLaunch(l *lease, to Launch) {
	value, _ := json.Marshal(launch{Launch: to}) // it has only strings and numbers
	metav1.SetMetaDataAnnotation(&l.ObjectMeta, launchAnnotation, string(value))
}

// IsInstance reports whether a Node is that of a machine, by the cloud's ID for it.
func IsInstance(n *corev1.Node, id string) bool { return strings.HasSuffix(n.Spec.ProviderID, "/"+id) }

// NoteLaunch creates or updates the Lease of this node's launch.
func (s *Slots) NoteLaunch(ctx context.Context, noted departure.Launch, ownInstance string) error {
	l := newLease(launchName(noted.Token), roleLaunch)
	claim(l, s.config.Node)
	setLaunch(l, Launch{Group: noted.Group, Instance: noted.Instance, Before: noted.Before, Replaces: ownInstance})
	return put(ctx, s.config.Leases, l)
}

// OrphanLaunch lets go of this node's launch.
func (s *Slots) OrphanLaunch(ctx context.Context, noted departure.Launch, surplus bool) error {
	return s.editLaunch(ctx, noted.Token, func(l *Launch) { l.Node, l.Instance, l.Surplus, l.Replaces = "", noted.Instance, surplus, "" })
}

// NoteShrinking keeps other agents from shrinking the group a second time, in case this one does not live to delete the Lease.
func (s *Slots) NoteShrinking(ctx context.Context, token string) error {
	return s.editLaunch(ctx, token, func(l *Launch) { l.Before = departure.GroupSize{} })
}

// editLaunch changes nothing unless this node holds the launch.
func (s *Slots) editLaunch(ctx context.Context, token string, change func(*Launch)) error {
	return kube.IgnoreNotFound(retry.RetryOnConflict(retry.DefaultRetry, func() error {
		l, err := s.config.Leases.Get(ctx, launchName(token), metav1.GetOptions{})
		if err != nil || !s.isOwn(l) {
			return err
		}
		stored := launchOf(l).Launch
		change(&stored)
		claim(l, stored.Node)
		setLaunch(l, stored)
		_, err = s.config.Leases.Update(ctx, l, metav1.UpdateOptions{})
		return err
	}))
}

// NameSurplus says which instance an orphan has left over. It fails if the Lease has changed, so two agents never name two.
func (s *Slots) NameSurplus(ctx context.Context, orphan Launch, id string) error {
	l := orphan.lease.DeepCopy()
	orphan.Instance, orphan.Surplus = id, true
	setLaunch(l, orphan)
	_, err := s.config.Leases.Update(ctx, l, metav1.UpdateOptions{})
	return err
}

// Launches returns them all, in the same order for every agent.
func (s *Slots) Launches(ctx context.Context) ([]Launch, error) {
	found, err := s.list(ctx)
	if err != nil {
		return nil, err
	}
	return s.readLaunches(ctx, found)
}

// readLaunches tells the orphans from the others, and deletes those that are too old.
func (s *Slots) readLaunches(ctx context.Context, found listing) (launches []Launch, _ error) {
	for _, l := range found.launches {
		stored := launchOf(l).Launch
		if !stored.IsOrphan() {
			n, err := s.config.Nodes.Get(ctx, stored.Node, metav1.GetOptions{})
			if kube.IgnoreNotFound(err) != nil {
				return nil, err
			}
			// A new machine may have the name of one that has gone.
			if apierrors.IsNotFound(err) || l.CreationTimestamp.Before(&n.CreationTimestamp) && !IsInstance(n, stored.Instance) {
				stored.Node = ""
			}
		}
		if !stored.IsOrphan() || time.Since(l.CreationTimestamp.Time) < keepOrphans {
			launches = append(launches, stored)
		} else if err := s.free(ctx, l, "deleted a launch that no agent has ended within a day"); err != nil {
			return nil, err
		}
	}
	return launches, nil
}

// EndLaunch deletes it.
func (s *Slots) EndLaunch(ctx context.Context, token string) error {
	return kube.IgnoreNotFound(s.config.Leases.Delete(ctx, launchName(token), metav1.DeleteOptions{}))
}

// EndOrphan deletes a launch, unless another agent has named another instance in it since it was read.
func (s *Slots) EndOrphan(ctx context.Context, orphan Launch) error {
	return kube.IgnoreNotFound(retry.RetryOnConflict(retry.DefaultRetry, func() error {
		l, err := s.config.Leases.Get(ctx, launchName(orphan.Token), metav1.GetOptions{})
		if err != nil || launchOf(l).Instance != orphan.Instance {
			return err
		}
		return s.config.Leases.Delete(ctx, l.Name, *metav1.NewRVDeletionPrecondition(l.ResourceVersion))
	}))
}

// FindNode returns a launched machine's Node, or nil. It looks among those of one zone, if that is known.
func (s *Slots) FindNode(ctx context.Context, id, zone string) (found *corev1.Node, _ error) {
	options := metav1.ListOptions{}
	if zone != "" {
		options.LabelSelector = corev1.LabelTopologyZone + "=" + zone
	}
	err := kube.Each(ctx, s.config.Nodes.List, options, func(n *corev1.Node) {
		if IsInstance(n, id) {
			found = node.Slim(n.DeepCopy())
		}
	})
	return found, err
}

// followLaunches reports whether a launch may yet concern a Node. Once the Node is surplus, it takes the Lease over and returns its token.
// Any launch from before the Node may, because the group replaces a machine that fails its health check.
func (s *Slots) followLaunches(ctx context.Context, found listing, own *corev1.Node, endOrphans EndOrphans) (open bool, surplus string) {
	launches, err := s.readLaunches(ctx, found)
	var followsOrphan bool
	for _, l := range launches {
		isNamed := l.Instance != "" && IsInstance(own, l.Instance)
		if isNamed && l.Surplus {
			claim(l.lease, s.config.Node)
			if _, err := s.config.Leases.Update(ctx, l.lease, metav1.UpdateOptions{}); err != nil {
				return true, ""
			}
			return false, l.Token
		}
		if isNamed || !own.CreationTimestamp.Before(&l.lease.CreationTimestamp) {
			followsOrphan = followsOrphan || l.IsOrphan()
			open = open || !l.Surplus && !l.IsOrphan() && l.Node != s.config.Node
		}
	}
	// An older node tries only once, so that a rollout of the agent does not leave a whole group polling the cloud.
	ended := !slices.ContainsFunc(launches, Launch.IsOrphan) || endOrphans(ctx)
	return open || followsOrphan && !ended || err != nil, ""
}

// EndOrphans shrinks the node's group by what orphaned launches have added. It reports whether there is no more to do.
type EndOrphans func(context.Context) bool

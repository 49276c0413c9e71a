package fleet

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/node"
)

// An agent may not touch another Node. So the agent that launches a machine keeps a Lease for that machine's own agent to follow.
const launchAnnotation = "nodesteward.dev/launch"

// launch is the value of launchAnnotation.
type launch struct {
	departure.Versioned
	Launch
}

// Launch is a machine that an agent has asked its group for.
type Launch struct {
	// Node holds the Lease.
	Node  string `json:"-"`
	Group string `json:"group,omitempty"`
	// Instance is empty until the cloud has answered.
	Instance string `json:"instance,omitempty"`
	// Surplus asks the instance's agent to drain its node and end its machine. That agent takes the Lease over, and deletes it at the end.
	Surplus bool `json:"surplus,omitempty"`
}

func launchName(token string) string { return "launch-" + token }

func launchOf(l *lease) (stored launch) {
	_ = json.Unmarshal([]byte(l.Annotations[launchAnnotation]), &stored) // an unreadable one asks for nothing
	stored.Node = holder(l)
	return stored
}

// IsInstance reports whether a Node is that of a machine, by the cloud's ID for it.
func IsInstance(n *corev1.Node, id string) bool { return strings.HasSuffix(n.Spec.ProviderID, "/"+id) }

// NoteLaunch creates or updates a launch's Lease.
func (s *Slots) NoteLaunch(ctx context.Context, noted departure.Launch, surplus bool) error {
	value, err := json.Marshal(launch{Launch: Launch{Group: noted.Group, Instance: noted.Instance, Surplus: surplus}})
	if err != nil {
		return err
	}
	return retry.OnError(retry.DefaultRetry, isRace, func() error {
		l, err := s.config.Leases.Get(ctx, launchName(noted.Token), metav1.GetOptions{})
		isNew := apierrors.IsNotFound(err)
		if isNew {
			l = newLease(launchName(noted.Token), roleLaunch)
			claim(l, s.config.Node)
		} else if err != nil {
			return err
		}
		metav1.SetMetaDataAnnotation(&l.ObjectMeta, launchAnnotation, string(value))
		if isNew {
			_, err = s.config.Leases.Create(ctx, l, metav1.CreateOptions{})
		} else {
			_, err = s.config.Leases.Update(ctx, l, metav1.UpdateOptions{})
		}
		return err
	})
}

// HoldsLaunch reports whether the Lease is still this node's.
func (s *Slots) HoldsLaunch(ctx context.Context, token string) (bool, error) {
	l, err := s.config.Leases.Get(ctx, launchName(token), metav1.GetOptions{})
	return err == nil && s.isOwn(l), kube.IgnoreNotFound(err)
}

// OtherLaunches returns those that other nodes hold.
func (s *Slots) OtherLaunches(ctx context.Context) (others []Launch, _ error) {
	found, err := s.list(ctx)
	for _, l := range found.launches {
		if !s.isOwn(l) && !s.endIfHolderIsGone(ctx, l) {
			others = append(others, launchOf(l).Launch)
		}
	}
	return others, err
}

// EndLaunch deletes it.
func (s *Slots) EndLaunch(ctx context.Context, token string) error {
	return kube.IgnoreNotFound(s.config.Leases.Delete(ctx, launchName(token), metav1.DeleteOptions{}))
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

// followLaunch reports whether a launch may yet concern a Node. Once the Node is surplus, it takes the Lease over and returns its token.
// Any launch from before the Node may, because the group replaces a launched machine that fails its health check.
func (s *Slots) followLaunch(ctx context.Context, found listing, own *corev1.Node) (open bool, surplus string) {
	for _, l := range found.launches {
		stored := launchOf(l)
		isNamed := stored.Instance != "" && IsInstance(own, stored.Instance)
		switch {
		case isNamed && stored.Surplus:
			claim(l, s.config.Node)
			if _, err := s.config.Leases.Update(ctx, l, metav1.UpdateOptions{}); err != nil {
				return true, ""
			}
			return false, strings.TrimPrefix(l.Name, launchName(""))
		case !isNamed && own.CreationTimestamp.Before(&l.CreationTimestamp), s.isOwn(l), s.endIfHolderIsGone(ctx, l):
		default:
			open = open || !stored.Surplus
		}
	}
	return open, ""
}

// endIfHolderIsGone deletes the Lease of a node that has gone, since nobody else would.
func (s *Slots) endIfHolderIsGone(ctx context.Context, l *lease) (ended bool) {
	_, err := s.config.Nodes.Get(ctx, holder(l), metav1.GetOptions{})
	return apierrors.IsNotFound(err) && s.free(ctx, l, "ended the launch of a node that has gone") == nil
}

// endLaunches deletes those of a node whose successor has taken its place.
func (s *Slots) endLaunches(ctx context.Context, replaced string) error {
	found, err := s.list(ctx)
	for _, l := range slices.DeleteFunc(found.launches, func(l *lease) bool { return holder(l) != replaced || launchOf(l).Surplus }) {
		if err := s.free(ctx, l, "ended a launch whose node has taken over"); err != nil {
			return err
		}
	}
	return err
}

package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/cloud"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/wake"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// requestCheckTimeout is short, because a person waits to hear that a request cannot be carried out.
const requestCheckTimeout = 2 * time.Minute

// volumesPoll is slow, because each look lists every PersistentVolume.
const volumesPoll = time.Minute

// wholeNode stands for the pod in a blocker that is about no pod.
const wholeNode = "(node)"

// checkStep keeps a voluntary drain from touching a node that someone has asked to be left alone, or that holds
// what would not come back.
// It does not ask about budgets, because an operator may open one only once it sees the cordon or an eviction.
type checkStep struct {
	*run
	node  ownNode
	api   podAPI
	group cloud.Group
	host  host
}

func (s checkStep) waitUntilUnprotected(ctx context.Context) error {
	// From systemd 257, logind says that it cannot reboot for as long as it is inhibited.
	if err := s.waitWhile(ctx, s.inhibitors); err != nil {
		return err
	}
	if err := s.checkAction(ctx); err != nil {
		return err
	}
	return s.waitWhile(ctx, func(context.Context) holds { return s.protections() })
}

// inhibitors finds those who block a reboot, as a package manager does while it writes.
// A failure to ask holds nothing: the check of the action reports it, and the reboot itself asks again.
func (s checkStep) inhibitors(ctx context.Context) holds {
	if s.Action != departure.Reboot {
		return holds{}
	}
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	if who, _ := s.host.Inhibitors(ctx); who != "" {
		return onNode(who, 0)
	}
	return holds{}
}

// holds is what keeps a drain from starting.
type holds struct {
	blockers []departure.Blocker
	// wayOut is for the first of them. It is zero if that is something which cannot be read.
	wayOut eviction.WayOut
}

func (s checkStep) waitWhile(ctx context.Context, look func(context.Context) holds) error {
	for found := look(ctx); len(found.blockers) > 0; found = look(ctx) {
		s.update(func(record *departure.Record) {
			p := &record.Progress
			if p.Waiting != departure.Blocked {
				s.reporter.Event(corev1.EventTypeWarning, "DrainBlocked", "The drain waits: "+eviction.FirstFew(found.blockers))
			}
			s.startTimeout(p)
			p.Waiting = departure.Blocked
			p.SetBlockers(found.blockers)
		})
		pause := localPoll
		if found.wayOut == eviction.ForceVolume {
			pause = volumesPoll
		}
		if left := s.until(s.cutoff()); left <= 0 || !wake.Sleep(ctx, min(pause, left)) {
			return found.err("still blocked after --drain-timeout: ")
		}
	}
	return nil
}

func (h holds) err(prefix string) error {
	err := errors.New(prefix + eviction.FirstFew(h.blockers))
	if h.wayOut == 0 {
		return err
	}
	return eviction.Held{Err: err, WayOut: h.wayOut}
}

// checkAction finds out before the drain that there is no group to ask for a replacement, or that the host will not reboot.
func (s checkStep) checkAction(ctx context.Context) error {
	timeout := s.policy.DrainTimeout
	if s.Request != "" {
		timeout = min(timeout, requestCheckTimeout)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	switch s.Action {
	case departure.Replace:
		if err := s.retry(ctx, "find the instance's group", func(ctx context.Context) error {
			_, err := s.group.Name(ctx)
			return err
		}); err != nil {
			return fmt.Errorf("the instance cannot be replaced: %w", err)
		}
	case departure.Reboot:
		if err := s.retry(ctx, "ask whether the host can reboot", s.host.CanReboot); err != nil {
			return fmt.Errorf("the host cannot be rebooted: %w", err)
		}
	}
	return nil
}

func onNode(reason string, wayOut eviction.WayOut) holds {
	return holds{[]departure.Blocker{{Pod: wholeNode, Reason: reason}}, wayOut}
}

// protections needs no request.
func (s checkStep) protections() (found holds) {
	pods, known := s.node.Pods()
	n := s.node.Node()
	if !known || n == nil {
		return onNode("its pods cannot be read", 0)
	}
	if protection := s.rules.NodeProtection(n); protection.String() != "" {
		return onNode(protection.String(), protection.WayOut())
	}
	leaving, _ := s.rules.Leaving(pods)
	slices.SortFunc(leaving, func(a, b *corev1.Pod) int { return strings.Compare(workload.Name(a), workload.Name(b)) })
	for _, pod := range leaving {
		if reason := s.rules.HoldsStart(pod, s.now()); reason != "" {
			found.blockers = append(found.blockers, departure.Blocker{Pod: workload.Name(pod), Reason: reason})
			found.wayOut = cmp.Or(found.wayOut, s.rules.Protection(pod, s.now()).WayOut())
		}
	}
	return found
}

// everything adds the local volumes. Only a node that has had its turn looks for them, or a whole roll would list them at once.
func (s checkStep) everything(ctx context.Context) holds {
	if found := s.protections(); len(found.blockers) > 0 {
		return found
	}
	return s.localVolumes(ctx)
}

func (s checkStep) localVolumes(ctx context.Context) (found holds) {
	n := s.node.Node()
	if s.Action != departure.Replace || s.Force || n == nil {
		return found
	}
	volumes, err := s.api.LocalVolumes(ctx, n)
	if err != nil {
		return onNode(fmt.Sprintf("its local volumes cannot be read: %.300s", err), 0)
	}
	for _, volume := range volumes {
		found.blockers = append(found.blockers, departure.Blocker{Pod: wholeNode, Reason: volume.String()})
		found.wayOut = eviction.ForceVolume
	}
	return found
}

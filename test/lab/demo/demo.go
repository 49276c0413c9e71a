// Package demo shows a service outlasting kubectl drain, a long job choosing a young node, a node leaving on a spot notice,
// and the history that it leaves.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/lifespan"
	"github.com/nodesteward/nodesteward/internal/surge"
	"github.com/nodesteward/nodesteward/test/lab"
)

// The waits are shortened, so that the whole demo fits in under two minutes.
const (
	// notice is long enough for a surge, and puts the last safe moment of the pod that a budget holds at 15 s.
	notice       = 75 * time.Second
	slowStart    = 10 * time.Second
	balancerLag  = 3 * time.Second
	balancerWait = 6 * time.Second
	linger       = 21 * time.Second

	perSecond = 25
)

const cast = `nodesteward on one machine, all on loopback
  Real:       etcd, kube-apiserver, controller manager, scheduler, kubectl, HAProxy, dbus-daemon, the agents, the webhook
  Simulated:  kubelets and their pods, the EC2 metadata service, systemd's manager
`

// Run plays the demo, cleans up, and returns what happened after the notice.
func Run(ctx context.Context, out io.Writer) (*Timeline, error) {
	fmt.Fprint(out, cast+"\n")
	fmt.Fprintln(out, "Starting the control plane ...")
	s := &stage{out: out}
	defer s.close()
	if err := s.build(ctx); err != nil {
		return nil, err
	}
	if err := s.showKubectl(ctx); err != nil {
		return nil, err
	}
	if err := s.showLifespan(ctx); err != nil {
		return nil, err
	}
	timeline, err := s.showDeparture(ctx)
	if err != nil {
		return timeline, err
	}
	return timeline, s.showHistory(ctx, timeline)
}

func (s *stage) showLifespan(ctx context.Context) error {
	fmt.Fprint(s.out, "\n2. Each node says how long it has left\n\n")
	for _, node := range s.nodes {
		var state lifespan.State
		err := lab.Wait(ctx, lab.Patience, "the lifespan of "+node.Name, func() error {
			object, err := node.Get(ctx)
			if err != nil {
				return err
			}
			state, err = lifespan.Read(object)
			// Until the agent has read the metadata, it goes by the Node's own age.
			return errors.Join(err, lab.Want(state.Born.Equal(node.IMDS.Identity().PendingTime), "it was born at %v", state.Born))
		})
		if err != nil {
			return err
		}
		fmt.Fprintf(s.out, "  %-8s %2d days\n", node.Name, state.Remaining(time.Now()))
	}

	const days = "7"
	job, err := s.cluster.RunPod(ctx, namespace, lab.Pod("training", lab.Label(lifespan.DefaultRequestLabel, days)))
	if err != nil {
		return err
	}
	fmt.Fprintf(s.out, "\n  The pod %q has the label %s=%s.\n", job.Name, lifespan.DefaultRequestLabel, days)
	fmt.Fprintf(s.out, "  The webhook gives it tolerations for that, and the scheduler picks %s.\n", job.Spec.NodeName)
	return lab.Want(job.Spec.NodeName == s.young().Name, "the long job is not on the youngest node")
}

func (s *stage) showDeparture(ctx context.Context) (*Timeline, error) {
	doomed := s.doomed()
	fmt.Fprintf(s.out, "\n3. EC2 takes %s back\n\n", doomed.Name)
	fmt.Fprintf(s.out, "  %s and %s each have one pod, on %s, and a new one takes %s to be ready.\n", surgeOn, surgeOff, doomed.Name, slowStart)
	fmt.Fprintf(s.out, "  %s surges, as Deployments do by default: its new pod starts before the old one is evicted.\n", surgeOn)
	fmt.Fprintf(s.out, "  %s is annotated %s: \"false\", so it is evicted first, as without nodesteward.\n\n", surgeOff, surge.OptOutAnnotation)
	fmt.Fprintf(s.out, "  To save time, the notice gives %.0fs instead of 2 minutes, with --lb-wait=%s and --lb-linger=%s.\n", notice.Seconds(), balancerWait, linger)
	fmt.Fprintln(s.out, "  A budget holds until its pod, and those after it, could no longer be gone 20s before the deadline.")
	if err := s.startTraffic(ctx); err != nil {
		return nil, err
	}
	fmt.Fprintln(s.out)

	// The metadata service gives the deadline in whole seconds.
	time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second)))
	t := &Timeline{Node: doomed.Name, Notice: time.Now()}
	t.Deadline = doomed.IMDS.SetSpot("terminate", t.Notice.Add(notice))
	n := &narrator{stage: s, timeline: t, told: map[string]bool{}, seen: map[types.UID]time.Time{}}
	n.note(t.Notice, "EC2", "spot notice: terminate")
	if err := n.followUntil(ctx, "the Node to be deleted", func() bool { return !t.Deleted.IsZero() }); err != nil {
		return nil, fmt.Errorf("%w\nThe agent's log ends:\n%s", err, lab.Tail(s.agents[0].Logs(), 15))
	}
	if err := s.waitForRecord(ctx); err != nil {
		return nil, err
	}
	doomed.PowerOff()
	t.PoweredOff = time.Now()
	n.note(t.PoweredOff, "EC2", fmt.Sprintf("machine ended; the demo skips the %.0f s that were left", time.Until(t.Deadline).Seconds()))
	// A balancer that still counted on the node would fail requests now.
	if err := n.followUntil(ctx, "the last requests", func() bool { return time.Since(t.PoweredOff) > 2*time.Second }); err != nil {
		return nil, err
	}
	t.End = time.Now()
	s.stopTraffic()
	n.lookAtRequests()
	fmt.Fprintf(s.out, "\n%s\n", t.Summary())
	return t, t.check()
}

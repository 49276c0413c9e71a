package drain

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/surge"
	"github.com/nodesteward/nodesteward/internal/wake"
)

// budgetPoll is how often the budgets are read while someone else has the node cordoned.
const budgetPoll = 10 * time.Second

// surgeBetweenDrains does the surging that no drain accounts for. It surges pods for someone else's cordon,
// and gives back the marked pods that nothing waits for, such as those whose record was lost.
func (c *Controller) surgeBetweenDrains(ctx context.Context) {
	var cordonSeen time.Time
	for pause := slowBackoff.Pauses(); ctx.Err() == nil; {
		nodeChanged, stateChanged, start := c.Node.Changed(), c.store.changed.Next(), time.Now()
		var again <-chan time.Time
		since, cordoned := c.cordonedByOthers()
		if cordonSeen = departure.Earliest(since, cordonSeen, c.clock.now()); !cordoned {
			cordonSeen = time.Time{}
		}
		pods, _ := c.Node.Pods()
		switch {
		case c.drainOwnsSurges():
		case c.SurgeOnCordon && cordoned && c.clock.until(cordonSeen) > -c.SurgeTimeout:
			c.surgeForCordon(ctx, cordonSeen)
			continue
		case slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return surge.IsMarked(pod) && pod.DeletionTimestamp == nil }):
			limited, cancel := c.until(ctx, c.drainOwnsSurges)
			if err := c.newSurgeUndoer().undoAll(limited); err != nil && limited.Err() == nil {
				c.Log.Warn("cannot give the surged pods back; trying again", "error", err)
			}
			cancel()
			// Until then the watch may still show the marks.
			nodeChanged, stateChanged, again = nil, nil, time.After(pause())
		default:
			pause = slowBackoff.Pauses()
		}
		wake.Throttle(ctx, start)
		select {
		case <-ctx.Done():
		case <-nodeChanged:
		case <-stateChanged:
		case <-again:
		}
	}
}

func (c *Controller) drainOwnsSurges() bool {
	record := c.store.read().Record
	return record.IsLeaving() || record != nil && record.ToUndo.Surge
}

// cordonedByOthers also says since when, if the cordon's taint does.
func (c *Controller) cordonedByOthers() (since time.Time, cordoned bool) {
	n := c.Node.Node()
	if n == nil || !n.Spec.Unschedulable {
		return since, false
	}
	if record, _ := departure.Decode[departure.Record](n.Annotations, departure.RecordAnnotation); record != nil && record.OwnMarks.Cordon {
		return since, false
	}
	for _, taint := range n.Spec.Taints {
		if taint.Key == corev1.TaintNodeUnschedulable && taint.TimeAdded != nil {
			since = taint.TimeAdded.Time
		}
	}
	return since, true
}

// until returns a context that ends once done is true, which is checked after each change of the Node or the record.
func (c *Controller) until(ctx context.Context, done func() bool) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	for _, changed := range []func() <-chan struct{}{c.Node.Changed, c.store.changed.Next} {
		go wake.OnChange(ctx, changed, func() {
			if done() {
				cancel()
			}
		})
	}
	return ctx, cancel
}

// surgeForCordon surges the pods that a closed budget holds, so that whoever cordoned the node can evict them.
// It returns at an uncordon, at --surge-timeout, or when a drain takes over.
func (c *Controller) surgeForCordon(ctx context.Context, since time.Time) {
	ctx, cancel := c.until(ctx, func() bool {
		_, cordoned := c.cordonedByOthers()
		return !cordoned || c.drainOwnsSurges()
	})
	defer cancel()
	ctx, timeout := c.clock.withDeadline(ctx, since.Add(c.SurgeTimeout))
	rules := eviction.Rules{Plan: departure.Plan{Voluntary: true}, Promised: c.Promises.Promised}
	surger := surge.New(surge.Config{
		API: c.Workloads, Plan: rules.Plan, Enabled: true, Started: since, Timeout: c.SurgeTimeout,
		Node: c.Node.Node, OnEnded: c.Reporter.SurgeEnded, Now: c.clock.now,
		BeforePatch: func(context.Context) error { return nil }, // there is no record, and the pod's mark has all that an undo needs
	})
	defer surger.Wait()
	defer timeout()
	for {
		pods, known := c.Node.Pods()
		budgets := map[string][]policyv1.PodDisruptionBudget{}
		for _, pod := range pods {
			if !surge.IsDetached(pod) && (surge.CheckPod(pod) != nil || rules.Protection(pod, c.clock.now()).String() != "") {
				continue
			}
			if _, read := budgets[pod.Namespace]; !read {
				budgets[pod.Namespace] = c.readBudgets(ctx, pod.Namespace)
			}
			if surge.IsDetached(pod) || surge.HeldByBudget(pod, budgets[pod.Namespace]) {
				surger.Check(ctx, pod, time.Time{})
			}
		}
		pause := budgetPoll
		if !known {
			pause = firstPause
		}
		if !wake.Sleep(ctx, pause) {
			return
		}
	}
}

func (c *Controller) readBudgets(ctx context.Context, namespace string) []policyv1.PodDisruptionBudget {
	limited, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	budgets, err := c.Workloads.Budgets(limited, namespace)
	if err != nil && ctx.Err() == nil {
		c.Log.Warn("cannot read the budgets, so no pod surges for the cordon", "namespace", namespace, "error", err)
	}
	return budgets
}

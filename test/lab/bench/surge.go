package bench

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/prometheus/procfs"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/test/lab"
)

const surgedPods = 110

// surge measures what it costs to surge a full node on which every pod has a Deployment of its own.
func (r *run) surge(ctx context.Context) (err error) {
	r.say("%s: surging %d Deployments", ours, surgedPods)
	defer func() { err = blame(ours, Surge, err) }()
	ctx, cancel := context.WithTimeout(ctx, 2*lab.Patience+spotWarning)
	defer cancel()
	p, err := r.newPool(ctx, surgedPods, 1)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.remove(ctx)) }()
	agent, err := r.startAgent(ctx, p.node)
	if err != nil {
		return err
	}
	given, deadline, err := notify(ctx, p.node, midCycle)
	if err != nil {
		return err
	}
	if err := p.waitMoved(ctx, deadline); err != nil {
		return err
	}
	if !p.moved() {
		return fmt.Errorf("the pods had not moved by the deadline. The log ends:\n%s", lab.Tail(agent.Logs(), 15))
	}
	r.say("%s: the pods moved in %s; the node lingers", ours, duration(time.Since(given)))
	if err := waitFinished(ctx, agent); err != nil {
		return err
	}
	peak, err := peakResident(agent.Process)
	if err != nil {
		return err
	}
	r.table.set(row{measure: surgeMemory, pods: surgedPods}, ours, "%.1f MiB", peak)
	return r.recordSurgeRequests(p.node, given)
}

func (r *run) recordSurgeRequests(node *lab.Node, given time.Time) error {
	requests, err := requestsSince(node, time.Time{})
	if err != nil {
		return err
	}
	unselected := requirePodSelectors(requests)
	requests = slices.DeleteFunc(requests, func(request lab.Request) bool { return request.At.Before(given) })
	counts, retries := countRequests(requests)
	r.say("%5d retries", retries)
	total := 0
	for _, kind := range slices.Sorted(maps.Keys(counts)) {
		r.say("%5d %s", counts[kind], kind)
		total += counts[kind]
	}
	r.table.set(row{measure: surgeRequests, pods: surgedPods}, ours, "%.2f", float64(total)/surgedPods)
	last, err := lastPatch(requests, surgedPods)
	if err == nil {
		r.table.set(row{measure: patchTime, pods: surgedPods}, ours, "%s", duration(last.Sub(given)))
	}
	return errors.Join(err, unselected)
}

func waitFinished(ctx context.Context, agent *lab.Agent) error {
	return agent.WaitUntil(ctx, "the drain to finish", func() error {
		node, err := agent.Node.Get(ctx)
		if err != nil {
			return err
		}
		var record departure.Record
		err = json.Unmarshal([]byte(node.Annotations[departure.RecordAnnotation]), &record)
		return errors.Join(err, lab.Want(!record.Progress.Finished.IsZero(), "it is at the step %s", record.Progress.Step))
	})
}

// peakResident is in MiB.
func peakResident(process *lab.Process) (float64, error) {
	proc, err := procfs.NewProc(process.PID())
	if err != nil {
		return 0, err
	}
	status, err := proc.NewStatus()
	return float64(status.VmHWM) / (1 << 20), err
}

// countRequests counts by verb and resource, and leaves out Events. A retry is a call for one object that repeats a failed
// one, or a watch that is opened again. A watch that follows a refused one counts, because it may be a fallback.
func countRequests(requests []lab.Request) (counts map[string]int, retries int) {
	counts, wouldRetry := map[string]int{}, map[string]bool{}
	for _, request := range requests {
		kind := request.Verb + " " + request.Resource
		call := fmt.Sprintln(kind, request.Namespace, request.Name, request.LabelSelector, request.FieldSelector)
		if wouldRetry[call] {
			retries++
		} else if request.Resource != "events" {
			counts[kind]++
		}
		failed := request.Code >= http.StatusBadRequest
		wouldRetry[call] = failed && !readsMany(request) || !failed && request.Verb == "watch"
	}
	return counts, retries
}

// lastPatch returns when the API server received the patch that surged the last of the pods.
func lastPatch(requests []lab.Request, pods int) (last time.Time, err error) {
	patched := map[string]bool{}
	for _, request := range requests {
		if request.Verb == "patch" && request.Resource == "pods" && request.Code == http.StatusOK && !patched[request.Name] {
			patched[request.Name], last = true, request.At
		}
	}
	return last, lab.Want(len(patched) == pods, "%d of %d pods were surged", len(patched), pods)
}

func requirePodSelectors(requests []lab.Request) error {
	for _, request := range requests {
		if request.Resource == "pods" && readsMany(request) && request.LabelSelector == "" && request.FieldSelector == "" {
			return fmt.Errorf("it read pods with no selector: %s", request)
		}
	}
	return nil
}

func readsMany(request lab.Request) bool { return request.Verb == "list" || request.Verb == "watch" }

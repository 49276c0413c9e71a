package agent

import (
	"context"
	"slices"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/node"
	"github.com/nodesteward/nodesteward/internal/wake"
)

// reportSettle lets the checks of a start-up finish, so that they make one write.
const reportSettle = 200 * time.Millisecond

func (a *agent) report() departure.Report {
	return departure.Report{
		Release: a.Release, Instance: a.cloud.Machine.Describe().Instance(), Checks: a.checks.list(),
		Requests: a.acceptedRequests(), GroupLabel: a.GroupLabel, Namespace: a.Namespace,
		MaxConcurrent: a.MaxConcurrent.String(), Expires: a.Policy.OnExpiry != Ignore, SpotNotice: departure.Duration(a.cloud.SpotNotice),
		TakesStamps: a.Surge && a.DryRun == nil, OtherDrain: a.others.current(), LaunchFirst: a.launcher.able.Load(),
	}
}

// acceptedRequests lets a command say that a node cannot be rebooted or replaced before it asks for anything.
func (a *agent) acceptedRequests() (requests []departure.Check) {
	facts := departure.Facts{Machine: a.machine}
	if n := a.node.Node(); n != nil {
		facts.ControlPlane, facts.Karpenter = node.IsControlPlane(n), node.IsKarpenters(n)
	}
	for _, action := range []departure.Action{departure.Reboot, departure.Replace} {
		why := a.Policy.Refusal(action, facts)
		requests = append(requests, departure.Check{Name: action.String(), OK: why == "", Problem: why})
	}
	return requests
}

// publishReport keeps what the agent has found on its Node.
func (a *agent) publishReport(ctx context.Context) {
	// A part that flaps must not turn into a stream of Node writes.
	writes := rate.NewLimiter(rate.Every(30*time.Second), 10)
	for {
		checked, described, nodeChanged := a.checks.changed.Next(), a.cloud.Machine.Changed(), a.node.Changed()
		drained := a.others.changed.Next()
		if n := a.node.Node(); n != nil && n.Annotations[departure.ReportAnnotation] != a.encodeReport() && a.DryRun == nil {
			if writes.Wait(ctx) != nil || !wake.Sleep(ctx, reportSettle) {
				return
			}
			err := a.node.Update(ctx, func(n *corev1.Node) error {
				metav1.SetMetaDataAnnotation(&n.ObjectMeta, departure.ReportAnnotation, a.encodeReport())
				return nil
			})
			if ctx.Err() == nil {
				a.checks.set(departure.CheckNodeWrite, err)
			}
			if err != nil && wake.Sleep(ctx, time.Second) {
				continue
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-checked:
		case <-described:
		case <-nodeChanged:
		case <-drained:
		}
	}
}

// encodeReport leaves out the checks on the API server: a report that can be written has passed them.
func (a *agent) encodeReport() string {
	report := a.report()
	report.Checks = slices.DeleteFunc(report.Checks, func(c departure.Check) bool {
		return c.Name == departure.CheckAPI || c.Name == departure.CheckNodeWrite
	})
	text, _ := departure.Encode(&report) // it holds only strings, and a time that was parsed
	return text
}

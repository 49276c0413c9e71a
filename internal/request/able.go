package request

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/node"
)

// checksNeeded are the agent's checks without which an action would fail.
var checksNeeded = map[departure.Action][]string{
	departure.Replace: {departure.CheckIMDS, departure.CheckIdentity, departure.CheckASG},
	departure.Reboot:  {departure.CheckLogind},
}

// CheckAgent returns why the node's agent would not do what is asked, going by its report.
// Every release can drain and retire, but an older one would ignore the options.
func CheckAgent(n *corev1.Node, wanted departure.Request) error {
	if !wanted.Action.ReplacesOrReboots() && wanted.WaitForJobs == 0 {
		return nil
	}
	report, err := departure.Decode[departure.Report](n.Annotations, departure.ReportAnnotation)
	switch {
	case err != nil:
		return err
	case report == nil:
		return errors.New("no agent has reported there; try nodesteward doctor")
	case len(report.Requests) == 0, wanted.RollLimit > 0 && report.Namespace == "":
		return fmt.Errorf("its agent, release %s, is too old for this; upgrade it first", report.Release)
	case !node.IsReady(n):
		return errors.New("it is not Ready")
	}
	for _, check := range report.Requests {
		if !check.OK && check.Name == wanted.Action.String() {
			return errors.New(check.Problem)
		}
	}
	for _, check := range report.Checks {
		if !check.OK && slices.Contains(checksNeeded[wanted.Action], check.Name) {
			return fmt.Errorf("its agent's check %s fails: %s", check.Name, check.Problem)
		}
	}
	return nil
}

// InForce reports whether the node's agent is already working on a request for this action.
func InForce(n *corev1.Node, action departure.Action) bool {
	state, _ := node.Load(n)
	return Current(n).Action == action && state.Record.Holds(departure.Requested, Current(n).ID)
}

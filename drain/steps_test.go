package drain

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/test/lab/manual"
)

func TestEachPlanTakesItsSteps(t *testing.T) {
	const drain = "slot start mark leave-balancers surge evict detach-volumes "
	const noted = "start mark leave-balancers note-workloads surge evict detach-volumes "
	deadline := time.Now()
	for want, plan := range map[string]departure.Plan{
		drain + "report linger shrink notify stop-kubelet delete-node finish":               {Action: departure.Retire, Deadline: deadline},
		drain + "report linger notify finish":                                               {Action: departure.Drain, Deadline: deadline},
		"check slot " + noted + "report linger release-slot notify finish":                  {Action: departure.Drain, Voluntary: true, Request: "r"},
		"window check slot launch " + noted + "linger confirm replace report notify finish": {Action: departure.Replace, Voluntary: true, WindowClosed: true},
	} {
		if got := strings.Trim(fmt.Sprint(Steps(&plan)), "[]"); got != want {
			t.Errorf("%+v takes\n%s, want\n%s", plan, got, want)
		}
	}
}

func TestManualListsEveryStep(t *testing.T) {
	text := "\n| Step | When | What happens | Taken again | Undone |\n|---|---|---|---|---|\n"
	again := map[departure.Change]string{
		departure.NewDemand: "When the plan asks for more", departure.NewTargetState: "For each state of the group",
		departure.NewBoot: "For another reboot", departure.NewRun: "After a restart of the agent",
	}
	for _, s := range table(steps{}) {
		name, does, undone := "`"+string(s.name)+"`", s.does, ""
		if !s.quiet {
			name = "**" + name + "**"
		}
		if s.undo != nil || s.name == departure.StepMark {
			undone = "Yes"
		}
		if len(s.rechecks) > 0 {
			does += " It checks `" + strings.ReplaceAll(strings.Trim(fmt.Sprint(s.rechecks), "[]"), " ", "` and `") + "` again."
		}
		text += fmt.Sprintf("| %s | %s | %s | %s | %s |\n", name, s.when.text, does, again[s.redo], undone)
	}
	manual.Check(t, "../docs/steps.md", text)
}

func TestAChangeOutdatesOnlyTheStepsThatSaySo(t *testing.T) {
	for want, c := range map[string]struct {
		change departure.Change
		done   string
	}{
		"host-hook mark":           {departure.NewDemand, "mark evict detach-volumes host-hook"},
		"evict":                    {departure.NewTargetState | departure.NewBoot, "evict complete-hook reboot"},
		"linger":                   {departure.NewRun, "linger stop-kubelet"},
		"delete-node stop-kubelet": {departure.NewRun, "stop-kubelet delete-node"},
	} {
		p := departure.Progress{Changes: c.change, Steps: map[departure.Step]departure.StepResult{}}
		for name := range strings.FieldsSeq(c.done) {
			p.Steps[departure.Step(name)] = departure.StepResult{State: departure.Done}
		}
		forgetOutdated(&p)
		if got := fmt.Sprint(slices.Sorted(maps.Keys(p.Steps))); got != "["+want+"]" || p.Changes != 0 {
			t.Errorf("of %s, %s is left", c.done, got)
		}
	}
}

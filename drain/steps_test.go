package drain

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/test/lab/manual"
)

func TestEachPlanTakesItsSteps(t *testing.T) {
	const drain = "slot mark leave-balancers surge evict detach-volumes "
	deadline := time.Now()
	for want, plan := range map[string]departure.Plan{
		drain + "report linger notify stop-kubelet delete-node finish":          {Action: departure.Retire, Deadline: deadline},
		drain + "report linger notify finish":                                   {Action: departure.Drain, Deadline: deadline},
		"check " + drain + "report linger release-slot notify finish":           {Action: departure.Drain, Voluntary: true, Request: "r"},
		"window check " + drain + "linger confirm replace report notify finish": {Action: departure.Replace, Voluntary: true, Closed: true},
	} {
		if got := strings.Trim(fmt.Sprint(Steps(&plan)), "[]"); got != want {
			t.Errorf("%+v takes\n%s, want\n%s", plan, got, want)
		}
	}
}

func TestManualListsEveryStep(t *testing.T) {
	text := "\n| Step | When | What happens | Undone |\n|---|---|---|---|\n"
	for _, s := range table(steps{}) {
		name, undone := "`"+string(s.name)+"`", ""
		if !s.quiet {
			name = "**" + name + "**"
		}
		if s.undo != nil || s.name == departure.StepMark {
			undone = "Yes"
		}
		text += fmt.Sprintf("| %s | %s | %s | %s |\n", name, s.when.text, s.does, undone)
	}
	manual.Check(t, "../docs/steps.md", text)
}

//go:build integration && release

package integration

import (
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/surge"
	"github.com/nodesteward/nodesteward/test/lab"
)

// lastRelease builds v0.2.0 from the repository's history.
var lastRelease = sync.OnceValues(func() (string, error) {
	root, err := lab.Root()
	if err != nil {
		return "", err
	}
	const build = `mkdir -p "$TO"; git archive 055d28f | tar -C "$TO" -xf -; cd "$TO"; go build -buildvcs=false -o nodesteward ./cmd/nodesteward`
	dir, cmd := filepath.Join(shared.Dir, "v0.2.0"), exec.Command("sh", "-ec", build)
	cmd.Dir, cmd.Env = root, append(cmd.Environ(), "TO="+dir)
	out, err := cmd.CombinedOutput()
	return filepath.Join(dir, "nodesteward"), lab.Want(err == nil, "build v0.2.0: %v\n%s", err, out)
})

// useBinary restarts every agent with another build, or with today's for "".
func (p *pool) useBinary(path string) {
	p.t.Helper()
	for _, agent := range p.agents {
		if agent.Running() {
			agent.Options.Binary = path
			must(p.t, agent.Restart(p.ctx))
			must(p.t, agent.WaitReady(p.ctx))
		}
	}
}

func TestReleaseIsUpgradedInTheMiddleOfARollAndOfASurge(t *testing.T) {
	t.Parallel()
	for _, action := range []string{"--reboot", "--replace"} {
		t.Run(action, func(t *testing.T) {
			s := newScene(t)
			old, err := lastRelease()
			must(t, err)
			p := newRollingPool(s, 3)
			p.useBinary(old)
			s.deployment("web", 3, lab.ReadyAfter(8*time.Second))
			start := time.Now()
			s.eventually("the old command to start its roll", func() error {
				cmd, err := lab.Command(t.TempDir(), "roll", p.selector(), action, "--yes", "--wait=false", "--kubeconfig", s.Kubeconfig)
				must(t, err)
				cmd.Path = old
				out, err := cmd.CombinedOutput()
				return lab.Want(err == nil, "%s", out)
			})
			p.until(1, "a pod to surge", func() error {
				return lab.Want(countRuns(runsOn(s.nodes, "web"), func(run lab.PodRun) bool { return run.Serving() && surge.IsDetached(run.Pod) }) > 0, "none does")
			})

			p.useBinary("")
			p.finish(p.roll(p.selector(), action, "--join", "-n", s.namespace), 0, 3)
			if short := lab.TimeShort(runsOn(s.nodes, "web"), 3, start, time.Now()); short > 0 {
				t.Errorf("web was short for %s", short)
			}
			for _, node := range p.away {
				s.waitHistory("--node "+node.Name, string(departure.Drained))
			}
			s.eventually("the slots to be free", func() error { return lab.Want(len(fleetSlots(s)) == 0, "one is taken") })
		})
	}
}

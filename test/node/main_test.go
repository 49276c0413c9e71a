//go:build node

// Package node_test installs the chart on a real node, and takes that node through its departures.
package node_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/nodesteward/nodesteward/test/lab/parts"
	"github.com/nodesteward/nodesteward/test/lab/vnode"
)

var (
	keep   = flag.Bool("keep", false, "leave the machine up after the scenarios, until interrupted")
	attach = flag.String("attach", "", "use the machine that a run with -keep left in this folder")
	// built is how the outer process hands over to the isolated one.
	built = flag.String("built", "", "internal")
)

// TestMain fetches and builds while there is a network, then runs the tests again where there is none.
func TestMain(m *testing.M) {
	flag.Parse()
	if *built != "" {
		os.Exit(m.Run())
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := runIsolated(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runIsolated(ctx context.Context) error {
	if err := vnode.CheckHost(); err != nil {
		return err
	}
	for _, program := range []string{"etcd", "kube-apiserver", "kubelet", "kube-proxy", "kubectl", "helm", "haproxy", "prometheus"} {
		if _, err := parts.Find(ctx, program); err != nil {
			return err
		}
	}
	if _, err := vnode.Debian(ctx); err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "nodesteward-built-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := buildCheckout(ctx, dir); err != nil {
		return err
	}
	if err := buildLastRelease(ctx, dir); err != nil {
		// Only the upgrade needs it, so only that scenario fails.
		if err := os.WriteFile(filepath.Join(dir, lastReleaseError), []byte(err.Error()), 0o600); err != nil {
			return err
		}
	}

	args := append([]string{"-built=" + dir}, os.Args[1:]...)
	cmd := vnode.Isolated(ctx, os.Args[0], args...)
	if *attach != "" {
		pid, err := os.ReadFile(filepath.Join(*attach, "pid"))
		if err != nil {
			return err
		}
		cmd = exec.CommandContext(ctx, "nsenter", append([]string{"--net", "--target=" + strings.TrimSpace(string(pid)), os.Args[0]}, args...)...)
	}
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	return cmd.Run()
}

func TestNode(t *testing.T) {
	// The default wait of 2 minutes for slow balancers matters only to the spot scenario.
	const quick = "balancers.linger=30s"
	// The install with the most to leave behind. Its agent has no D-Bus, and so runs as non-root.
	const enforcing = "lifespan.mode=enforce,webhook.enabled=true,webhook.replicas=1,systemd.enabled=false"

	r := newRig(t)
	for _, scenario := range []struct {
		name, values string
		run          func(*testing.T, *rig)
	}{
		{"throttling", quick, throttlingAgreesWithCadvisor},
		{"lifespan", quick, lifespanTaintAppears},
		{"update", quick, rollingUpdateNeitherStartsNorLosesADrain},
		{"surge", quick, surgedPodServesUntilItIsReplaced},
		{"kubectl", quick, kubectlDrainWaitsForTheReplacement},
		{"clock", quick, deadlineSurvivesAClockJump},
		{"power-off", quick, powerOffDrains},
		{"reboot", quick + ",drain.window=,reboot.sentinel=" + sentinel, sentinelRebootsOnce},
		{"halt", quick, rollHaltsWhenADaemonDoesNotReturn},
		{"second-delete", quick, secondDeleteHurriesNoPod},
		{"drop-in", quick, dropInYieldsToTheKubelet},
		{"uninstall", enforcing, uninstallLeavesNothing},
		{"upgrade", notInstalled, upgradeFinishesTheLastReleasesDrain},
		{"spot", "balancers.linger=2m", spotNoticeRetiresTheNode},
		// Last, because nothing undoes a termination.
		{"asg", quick + ",asg.hook=" + hookName, terminationCompletesItsHook},
	} {
		t.Run(scenario.name, func(t *testing.T) {
			r.begin(t, scenario.values)
			scenario.run(t, r)
		})
	}
}

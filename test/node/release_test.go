//go:build node

package node_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/manual"
)

const (
	lastRelease       = "v0.2.0"
	lastReleaseCommit = "055d28f"
	// lastReleaseTag is what that release calls its image and its agent.
	lastReleaseTag = "v0.1.0"
	// lastReleaseError is a file that says why the release could not be built.
	lastReleaseError = lastRelease + ".error"

	// checkout is the folder that holds a copy of the working tree, so that an edit during the test cannot change its version.
	checkout = "checkout"
)

// shell prepares a script for a user's shell in that folder. Only the node's architecture is built.
func shell(ctx context.Context, dir, script string, env ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "sh", "-ec", script)
	cmd.Dir = dir
	// The make that runs this test would pass its own settings on.
	cmd.Env = append(append(cmd.Environ(), "ARCH=amd64", "VERSION=", "MAKEFLAGS=", "MAKELEVEL="), env...)
	return cmd
}

func output(cmd *exec.Cmd) (string, error) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	return strings.TrimSpace(string(out)), lab.Want(err == nil, "%s: %w\n%s\n%s", cmd, err, out, &stderr)
}

// buildCheckout builds the working tree below dir with the manual's command for a cluster that has no registry.
// It leaves the image and the command at the top of dir.
func buildCheckout(ctx context.Context, dir string) error {
	root, err := lab.Root()
	if err != nil {
		return err
	}
	source := filepath.Join(dir, checkout)
	const copyTree = `mkdir "$TO"; git ls-files -z -co --exclude-standard | tar --null --ignore-failed-read -T - -cf - | tar -C "$TO" -xf -`
	if _, err := output(shell(ctx, root, copyTree, "TO="+source)); err != nil {
		return err
	}
	steps, err := manual.ReadUpgrade(source)
	if err != nil {
		return err
	}
	if _, err := output(shell(ctx, source, steps.BuildArchive)); err != nil {
		return err
	}
	version, err := output(shell(ctx, source, "make -s version"))
	if err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(filepath.Join(dir, "version"), []byte(version), 0o600),
		os.Link(archiveOf(source, version), filepath.Join(dir, "image.tar")),
		os.Link(filepath.Join(source, "bin", "nodesteward"), filepath.Join(dir, "nodesteward")),
	)
}

func archiveOf(source, version string) string {
	return filepath.Join(source, "dist", "nodesteward_"+version+"_image.tar")
}

// builtVersion is the version of the checkout, and its image's tag.
func builtVersion(t *testing.T) string {
	t.Helper()
	version, err := os.ReadFile(filepath.Join(*built, "version"))
	check(t, err)
	return string(version)
}

// buildLastRelease unpacks the release below dir, and builds its image and its command as its own manual says.
func buildLastRelease(ctx context.Context, dir string) error {
	root, err := lab.Root()
	if err != nil {
		return err
	}
	source := filepath.Join(dir, lastRelease)
	const unpack = `mkdir "$TO"; git archive --output="$TO.tar" ` + lastReleaseCommit + `; tar -C "$TO" -xf "$TO.tar"`
	if _, err := output(shell(ctx, root, unpack, "TO="+source)); err != nil {
		return fmt.Errorf("this needs a git clone that has commit %s; in a shallow one, run `git fetch --unshallow`: %w",
			lastReleaseCommit, err)
	}
	_, err = output(shell(ctx, source, "unset VERSION; make build image"))
	return err
}

// installLastRelease installs the release's image and chart with the values of its own node test, which choose no tag.
// It returns the folder of its command.
func (r *rig) installLastRelease(t *testing.T) string {
	t.Helper()
	if why, err := os.ReadFile(filepath.Join(*built, lastReleaseError)); err == nil {
		t.Fatalf("the last release could not be built: %s", why)
	}
	source := filepath.Join(*built, lastRelease)
	check(t, r.machine.Import(t.Context(), archiveOf(source, lastReleaseTag)))
	r.helm(t, "install", "nodesteward", filepath.Join(source, "deploy/chart"), "--create-namespace", "--wait",
		"--values="+filepath.Join(source, "test/node/testdata/values.yaml"), "--set=balancers.linger=30s")
	r.awaitAgent(t)
	return filepath.Join(source, "bin")
}

// upgradeByTheManual runs the manual's last step. buildCheckout has run its first, and the rig has imported that archive.
func (r *rig) upgradeByTheManual(t *testing.T) {
	t.Helper()
	source := filepath.Join(*built, checkout)
	steps, err := manual.ReadUpgrade(source)
	check(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	defer cancel()
	_, err = output(shell(ctx, source, steps.Upgrade, manual.HelmEnv(program(t, "helm"), r.kubeconfig, t.TempDir())...))
	check(t, err)
}

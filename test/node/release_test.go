//go:build node

package node_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/nodesteward/nodesteward/test/lab"
)

const (
	// lastRelease is a commit. It also names the release's folder, and is its version and its image's tag.
	lastRelease      = "b41775e"
	lastReleaseImage = "dist/nodesteward_" + lastRelease + "_image.tar"
	// lastReleaseError is a file that says why the release could not be built.
	lastReleaseError = lastRelease + ".error"
)

// buildLastRelease unpacks the release below dir, and builds its image and its binary there with its own tools.
func buildLastRelease(ctx context.Context, dir string) error {
	root, err := lab.Root()
	if err != nil {
		return err
	}
	run := func(in, program string, args ...string) error {
		cmd := exec.CommandContext(ctx, program, args...)
		cmd.Dir, cmd.Env = in, append(os.Environ(), "CGO_ENABLED=0", "GOFLAGS=-trimpath")
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", cmd, err, out)
		}
		return nil
	}
	source := filepath.Join(dir, lastRelease)
	if err := run(root, "git", "archive", "--prefix="+lastRelease+"/", "--output="+source+".tar", lastRelease); err != nil {
		return fmt.Errorf("this needs a git clone that has commit %s; in a shallow one, run `git fetch --unshallow`: %w", lastRelease, err)
	}
	if err := run(dir, "tar", "-xf", source+".tar"); err != nil {
		return err
	}
	if err := run(source, "go", "run", "./cmd/release", "-version="+lastRelease, "-arch=amd64", "image"); err != nil {
		return err
	}
	return run(source, "go", "build", "./cmd/nodesteward")
}

// installLastRelease installs the release's image and chart with the values of its own node test, and returns its folder.
func (r *rig) installLastRelease(t *testing.T) string {
	t.Helper()
	if why, err := os.ReadFile(filepath.Join(*built, lastReleaseError)); err == nil {
		t.Fatalf("the last release could not be built: %s", why)
	}
	source := filepath.Join(*built, lastRelease)
	check(t, r.machine.Import(t.Context(), filepath.Join(source, lastReleaseImage)))
	r.helm(t, "install", "nodesteward", filepath.Join(source, "deploy/chart"), "--create-namespace",
		"--values="+filepath.Join(source, "test/node/testdata/values.yaml"), "--set=balancers.linger=30s", "--set-string=image.tag="+lastRelease)
	r.awaitAgent(t)
	return source
}

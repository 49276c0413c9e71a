// Package artifact builds what users install: static binaries, archives of them, and a container
// image. It needs no container daemon, and the same source always gives the same bytes.
package artifact

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// Binary is nodesteward built for Linux on one architecture.
type Binary struct {
	Arch    string // as GOARCH spells it
	Version string
	Content []byte
}

// Build compiles the module at root into a static binary that reports the given version.
func Build(ctx context.Context, root, version, arch string) (Binary, error) {
	dir, err := os.MkdirTemp("", "nodesteward-release-")
	if err != nil {
		return Binary{}, err
	}
	defer os.RemoveAll(dir)

	path := filepath.Join(dir, "nodesteward")
	cmd := exec.CommandContext(ctx, "go", "build", "-trimpath",
		"-ldflags", "-s -w -X main.version="+version, "-o", path, "./cmd/nodesteward")
	cmd.Dir = root
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+arch)
	if out, err := cmd.CombinedOutput(); err != nil {
		return Binary{}, fmt.Errorf("build for linux/%s: %w\n%s", arch, err, out)
	}
	content, err := os.ReadFile(path)
	return Binary{Arch: arch, Version: version, Content: content}, err
}

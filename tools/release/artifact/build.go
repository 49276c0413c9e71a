// Package artifact builds what users install: static binaries, archives of them, and a container
// image. It needs no container daemon, and the same source always gives the same bytes.
package artifact

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/nodesteward/nodesteward/internal/command/expander"
)

// Binary is nodesteward built for Linux on one architecture.
type Binary struct {
	Arch    string // as GOARCH spells it
	Version string
	Content []byte
	// Expander is the program that `nodesteward expander` runs from its own folder.
	Expander []byte
}

// programs returns the files to install in one folder.
func (b Binary) programs() []File {
	return []File{{"nodesteward", 0o755, b.Content}, {expander.Program, 0o755, b.Expander}}
}

// Build compiles the module at root into static binaries that report the given version.
func Build(ctx context.Context, root, version, arch string) (Binary, error) {
	dir, err := os.MkdirTemp("", "nodesteward-release-")
	if err != nil {
		return Binary{}, err
	}
	defer os.RemoveAll(dir)

	cmd := exec.CommandContext(ctx, "go", "build", "-trimpath",
		"-ldflags", "-s -w -X main.version="+version, "-o", dir, "./cmd/...")
	cmd.Dir = root
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+arch)
	if out, err := cmd.CombinedOutput(); err != nil {
		return Binary{}, fmt.Errorf("build for linux/%s: %w\n%s", arch, err, out)
	}
	content, err := os.ReadFile(filepath.Join(dir, "nodesteward"))
	second, secondErr := os.ReadFile(filepath.Join(dir, expander.Program))
	return Binary{Arch: arch, Version: version, Content: content, Expander: second}, errors.Join(err, secondErr)
}

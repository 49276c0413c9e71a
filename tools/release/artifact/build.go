// Package artifact builds what users install: static binaries, archives of them, and a container
// image. It needs no container daemon, and the same source always gives the same bytes.
package artifact

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/nodesteward/nodesteward/internal/command/expander"
)

// Binary is nodesteward built for Linux on one architecture.
type Binary struct {
	Arch    string // as GOARCH spells it
	Version string
	Source  string // the SourceID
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

	source, err := SourceID(ctx, root)
	if err != nil {
		return Binary{}, err
	}
	// Without git's stamp, a commit that changes no code changes no byte.
	link := "-ldflags=-s -w -X main.version=" + version
	_, err = runGo(ctx, root, arch, "build", "-trimpath", "-buildvcs=false", link, "-o", dir, "./cmd/...")
	if err != nil {
		return Binary{}, err
	}
	content, err := os.ReadFile(filepath.Join(dir, "nodesteward"))
	second, secondErr := os.ReadFile(filepath.Join(dir, expander.Program))
	return Binary{Arch: arch, Version: version, Source: source, Content: content, Expander: second}, errors.Join(err, secondErr)
}

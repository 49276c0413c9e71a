// Command release builds the image and the archives. `make image`, `make push` and `make dist`
// run it from the root of the repository.
package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/nodesteward/nodesteward/tools/release/artifact"
)

type options struct {
	version, arches, out, repository string
}

func main() {
	var o options
	flag.StringVar(&o.version, "version", "", "the version to stamp, which is also the image's tag")
	flag.StringVar(&o.arches, "arch", "amd64,arm64", "the architectures to build")
	flag.StringVar(&o.out, "out", "dist", "the folder to write to")
	flag.StringVar(&o.repository, "repository", "", "where push sends the image, as HOST/PATH")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := o.run(ctx, strings.Join(flag.Args(), " "))
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "release:", err)
		os.Exit(1)
	}
}

func (o options) run(ctx context.Context, command string) error {
	local, err := name.NewTag(artifact.LocalRepository+":"+o.version, name.WithDefaultTag(""))
	if err != nil || local.TagStr() != o.version {
		return fmt.Errorf("version %q cannot be an image tag: use letters, digits, dots and dashes, such as v1.2.3", o.version)
	}
	switch command {
	case "image":
		return o.image(ctx, local)
	case "push":
		return o.push(ctx)
	case "dist":
		return o.dist(ctx)
	}
	return errors.New("usage: release -version VERSION [flags] image|push|dist")
}

func (o options) build(ctx context.Context) ([]artifact.Binary, error) {
	var binaries []artifact.Binary
	for arch := range strings.SplitSeq(o.arches, ",") {
		b, err := artifact.Build(ctx, ".", o.version, arch)
		if err != nil {
			return nil, err
		}
		binaries = append(binaries, b)
	}
	return binaries, nil
}

func (o options) image(ctx context.Context, tag name.Tag) error {
	binaries, err := o.build(ctx)
	if err != nil {
		return err
	}
	index, err := artifact.Image(binaries)
	if err != nil {
		return err
	}
	archive, err := artifact.OCIArchive(index, tag)
	if err != nil {
		return err
	}
	return o.write("nodesteward_"+o.version+"_image.tar", archive)
}

func (o options) push(ctx context.Context) error {
	// Strict, so that a name without a host is never taken to mean Docker Hub.
	tag, err := name.NewTag(o.repository+":"+o.version, name.StrictValidation)
	if err != nil {
		return fmt.Errorf("repository %q is not HOST/PATH without a tag, such as REPOSITORY=registry.example.com/nodesteward", o.repository)
	}
	binaries, err := o.build(ctx)
	if err != nil {
		return err
	}
	index, err := artifact.Image(binaries)
	if err != nil {
		return err
	}
	digest, err := index.Digest()
	if err != nil {
		return err
	}
	if err := artifact.Push(ctx, index, tag); err != nil {
		return err
	}
	fmt.Printf("%s@%s\n", tag, digest)
	return nil
}

func (o options) dist(ctx context.Context) error {
	binaries, err := o.build(ctx)
	if err != nil {
		return err
	}
	var sums []byte
	for _, b := range binaries {
		archive, err := artifact.Archive(b, os.DirFS("."))
		if err != nil {
			return err
		}
		if err := o.write(archive.Name, archive.Content); err != nil {
			return err
		}
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(archive.Content), archive.Name)
	}
	return o.write("nodesteward_"+o.version+"_SHA256SUMS", sums)
}

func (o options) write(file string, content []byte) error {
	if err := os.MkdirAll(o.out, 0o755); err != nil {
		return err
	}
	path := filepath.Join(o.out, file)
	if err := os.WriteFile(path, content, 0o644); err != nil {
		return err
	}
	fmt.Println(path)
	return nil
}

// Command release builds the image and the archives. `make version`, `make image`, `make push` and
// `make dist` run it from the root of the repository.
package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/nodesteward/nodesteward/tools/release/artifact"
)

var errUsage = errors.New("usage: release -release VERSION [flags] version|image|push|dist")

type options struct {
	release, version, arches, out, repository string
	// stdout takes a command's result, and stderr what the user should know about it.
	stdout, stderr io.Writer
	// ownVersion names the release and the code.
	ownVersion string
}

func main() {
	o := options{stdout: os.Stdout, stderr: os.Stderr}
	flag.StringVar(&o.release, "release", "", "the chart's appVersion")
	flag.StringVar(&o.version, "version", "", "the version to stamp, and the image's tag (default: the release and a hash of the code)")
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
	if o.release == "" {
		return errUsage
	}
	source, err := artifact.SourceID(ctx, ".")
	if err != nil {
		return err
	}
	o.ownVersion = o.release + "-build-" + source // the chart's validate.yaml reads this form
	o.version = cmp.Or(o.version, o.ownVersion)
	local, err := name.NewTag(artifact.LocalRepository+":"+o.version, name.WithDefaultTag(""))
	if err != nil || local.TagStr() != o.version {
		return fmt.Errorf("version %q cannot be an image tag: use letters, digits, dots and dashes, such as v1.2.3", o.version)
	}
	switch command {
	case "version":
		_, err := fmt.Fprintln(o.stdout, o.version)
		return err
	case "image":
		return o.image(ctx, local)
	case "push":
		return o.push(ctx)
	case "dist":
		return o.dist(ctx)
	}
	return errUsage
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
	if o.version != o.ownVersion {
		fmt.Fprintf(o.stderr, "The tag %s cannot be checked. A node that has another image of that name runs it\n"+
			"until it imports this one, and Helm restarts no pod for it. Without VERSION, the tag names the code.\n", o.version)
	}
	o.sayHowToInstall()
	return o.write("nodesteward_"+o.version+"_image.tar", archive)
}

func (o options) sayHowToInstall() {
	fmt.Fprintf(o.stderr, "To run this image, give Helm --set image.tag=%s\n", o.version)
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
	err = artifact.Push(ctx, index, tag)
	if errors.Is(err, artifact.ErrTagTaken) {
		return fmt.Errorf("%w, which nodes would keep; choose another VERSION, or leave it out to get %s", err, o.ownVersion)
	}
	if err != nil {
		return err
	}
	if o.version == o.ownVersion {
		if err := o.claimReleaseTag(ctx, index, tag.Tag(o.release)); err != nil {
			return err
		}
	}
	o.sayHowToInstall()
	fmt.Fprintf(o.stdout, "%s@%s\n", tag, digest)
	return nil
}

// claimReleaseTag gives the first image of a release the tag that the chart and the manifest have by default.
func (o options) claimReleaseTag(ctx context.Context, index v1.ImageIndex, tag name.Tag) error {
	err := artifact.Push(ctx, index, tag)
	if errors.Is(err, artifact.ErrTagTaken) {
		fmt.Fprintf(o.stderr, "WARNING: %s, the chart's default, stays with an image built from other code.\n", tag)
		return nil
	}
	return err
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
	fmt.Fprintln(o.stdout, path)
	return nil
}

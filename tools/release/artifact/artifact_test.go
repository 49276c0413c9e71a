package artifact_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/x509"
	"errors"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	"github.com/nodesteward/nodesteward/tools/release/artifact"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newImage(t *testing.T) v1.ImageIndex {
	t.Helper()
	index, err := artifact.Image([]artifact.Binary{
		{Arch: "amd64", Version: "v1.2.3", Content: []byte("for amd64"), Expander: []byte("expander for amd64")},
		{Arch: "arm64", Version: "v1.2.3", Content: []byte("for arm64"), Expander: []byte("expander for arm64")},
	})
	check(t, err)
	return index
}

func untar(t *testing.T, r io.Reader) map[string]artifact.File {
	t.Helper()
	files := map[string]artifact.File{}
	for tr := tar.NewReader(r); ; {
		h, err := tr.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		check(t, err)
		content, err := io.ReadAll(tr)
		check(t, err)
		if h.Typeflag == tar.TypeReg {
			files[h.Name] = artifact.File{Name: h.Name, Mode: h.Mode, Content: content}
		}
	}
}

func TestAPushedImageServesBothPlatforms(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	tag, err := name.NewTag(server.Listener.Addr().String() + "/ops/nodesteward:v1.2.3")
	check(t, err)
	check(t, artifact.Push(t.Context(), newImage(t), tag))

	for _, arch := range []string{"amd64", "arm64"} {
		image, err := remote.Image(tag, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: arch}))
		check(t, err)
		check(t, validate.Image(image))
		config, err := image.ConfigFile()
		check(t, err)
		files := untar(t, mutate.Extract(image))
		program := files[strings.TrimPrefix(config.Config.Entrypoint[0], "/")]
		if string(program.Content) != "for "+arch || program.Mode != 0o755 {
			t.Errorf("%s: the entry point is %q with mode %o", arch, program.Content, program.Mode)
		}
		if second := files["nodesteward-expander"]; string(second.Content) != "expander for "+arch || second.Mode != 0o755 {
			t.Errorf("%s: the expander is %q with mode %o", arch, second.Content, second.Mode)
		}
		if config.Config.User != "65532:65532" {
			t.Errorf("%s: runs as %q", arch, config.Config.User)
		}
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(files["etc/ssl/certs/ca-certificates.crt"].Content)
		if !bytes.Contains(bytes.Join(roots.Subjects(), nil), []byte("Amazon Root CA 1")) { //nolint:staticcheck // not the system pool
			t.Errorf("%s: AWS's root is not among the CA roots", arch)
		}
	}
}

func TestTheImageArchiveIsARepeatableOCILayout(t *testing.T) {
	tag, err := name.NewTag(artifact.LocalRepository + ":v1.2.3")
	check(t, err)
	first, err := artifact.OCIArchive(newImage(t), tag)
	check(t, err)
	second, err := artifact.OCIArchive(newImage(t), tag)
	check(t, err)
	if !bytes.Equal(first, second) {
		t.Error("two builds differ")
	}

	dir := t.TempDir()
	for _, f := range untar(t, bytes.NewReader(first)) {
		check(t, os.MkdirAll(filepath.Join(dir, filepath.Dir(f.Name)), 0o755))
		check(t, os.WriteFile(filepath.Join(dir, f.Name), f.Content, 0o644))
	}
	index, err := layout.ImageIndexFromPath(dir)
	check(t, err)
	check(t, validate.Index(index))
	manifest, err := index.IndexManifest()
	check(t, err)
	if got := manifest.Manifests[0].Annotations["io.containerd.image.name"]; got != "localhost/nodesteward:v1.2.3" {
		t.Errorf("containerd would call the image %q", got)
	}
}

func TestAnArchiveHoldsWhatAnInstallNeeds(t *testing.T) {
	source := fstest.MapFS{
		"LICENSE": {}, "README.md": {}, "docs/install.md": {}, "deploy/chart/templates/_helpers.tpl": {},
		"CHANGELOG.md": {}, "deploy/chart_test.go": {}, "go.mod": {},
	}
	archive, err := artifact.Archive(artifact.Binary{Arch: "arm64", Version: "v1.2.3"}, source)
	check(t, err)
	zr, err := gzip.NewReader(bytes.NewReader(archive.Content))
	check(t, err)
	modes := map[string]int64{}
	for path, f := range untar(t, zr) {
		modes[strings.TrimPrefix(path, "nodesteward_v1.2.3_linux_arm64/")] = f.Mode
	}
	want := map[string]int64{
		"nodesteward": 0o755, "nodesteward-expander": 0o755, "LICENSE": 0o644, "README.md": 0o644, "docs/install.md": 0o644,
		"CHANGELOG.md": 0o644, "deploy/chart/templates/_helpers.tpl": 0o644,
	}
	if diff := cmp.Diff(want, modes); diff != "" || archive.Name != "nodesteward_v1.2.3_linux_arm64.tar.gz" {
		t.Errorf("%s (-want +got):\n%s", archive.Name, diff)
	}
}

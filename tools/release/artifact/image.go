package artifact

import (
	"bytes"
	"encoding/pem"
	"fmt"
	"io"
	"os"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// LocalRepository names the image inside its archive. It is also the chart's default.
const LocalRepository = "localhost/nodesteward"

// Image returns the product's image, with one platform for each binary. It holds the binary,
// which embeds the time zone database, the expander, and Mozilla's CA roots.
func Image(binaries []Binary) (v1.ImageIndex, error) {
	roots := File{"etc/ssl/certs/ca-certificates.crt", 0o644, caRoots()}
	var index v1.ImageIndex = empty.Index
	for _, b := range binaries {
		var err error
		index, err = AddPlatform(index, b.Arch, v1.Config{
			Entrypoint: []string{"/nodesteward"},
			User:       "65532:65532",
			Labels: map[string]string{
				"org.opencontainers.image.title":   "nodesteward",
				"org.opencontainers.image.version": b.Version,
			},
		}, append(b.programs(), roots)...)
		if err != nil {
			return nil, fmt.Errorf("image for linux/%s: %w", b.Arch, err)
		}
		index = mutate.Annotations(index, map[string]string{sourceAnnotation: b.Source}).(v1.ImageIndex)
	}
	return index, nil
}

// caRoots comes from a Go module and not from the build machine, whose roots may include its owner's.
func caRoots() []byte {
	var out []byte
	for root := range bundle.Roots() {
		// A PEM file cannot say "distrusted after", so such roots are left out.
		if root.Constraint == nil {
			out = append(out, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return out
}

// AddPlatform adds to index a Linux image whose one layer holds the files.
func AddPlatform(index v1.ImageIndex, arch string, config v1.Config, files ...File) (v1.ImageIndex, error) {
	var content bytes.Buffer
	if err := writeTar(&content, files); err != nil {
		return nil, err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(content.Bytes())), nil
	}, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	image := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err = mutate.ConfigFile(image, &v1.ConfigFile{
		OS: "linux", Architecture: arch, Config: config, RootFS: v1.RootFS{Type: "layers"},
	})
	if err != nil {
		return nil, err
	}
	if image, err = mutate.AppendLayers(image, layer); err != nil {
		return nil, err
	}
	return mutate.AppendManifests(index, mutate.IndexAddendum{
		Add:        image,
		Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}},
	}), nil
}

// OCIArchive packs the image under the given name, as `ctr images import` and skopeo read it.
func OCIArchive(index v1.ImageIndex, tag name.Tag) ([]byte, error) {
	dir, err := os.MkdirTemp("", "nodesteward-image-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)

	store, err := layout.Write(dir, empty.Index)
	if err != nil {
		return nil, err
	}
	err = store.AppendIndex(index, layout.WithAnnotations(map[string]string{
		"io.containerd.image.name":          tag.String(),
		"org.opencontainers.image.ref.name": tag.TagStr(),
	}))
	if err != nil {
		return nil, err
	}
	files, err := readTrees(os.DirFS(dir), ".")
	if err != nil {
		return nil, err
	}
	var buf bytes.Buffer
	err = writeTar(&buf, files)
	return buf.Bytes(), err
}

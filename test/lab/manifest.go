package lab

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"
)

func shippedManifest() ([]byte, error) {
	root, err := Root()
	if err != nil {
		return nil, err
	}
	return os.ReadFile(filepath.Join(root, "deploy", "nodesteward.yaml"))
}

// Rendered returns a manifest's first object of a kind.
func Rendered[T any](manifest []byte, kind string) (*T, error) {
	documents := yaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(manifest)))
	for {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return nil, fmt.Errorf("the manifest has no %s", kind)
		}
		var meta metav1.TypeMeta
		if err := errors.Join(err, yaml.Unmarshal(document, &meta)); err != nil {
			return nil, err
		}
		if meta.Kind == kind {
			object := new(T)
			return object, yaml.Unmarshal(document, object)
		}
	}
}

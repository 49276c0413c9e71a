package deploy_test

import (
	"bytes"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/nodesteward/nodesteward/test/lab/parts"
)

// everything turns on each optional part.
const everything = "--values=testdata/everything.yaml"

// manifest is a rendered chart.
type manifest string

func tryRender(t *testing.T, args ...string) (manifest, string) {
	t.Helper()
	return tryRenderChart(t, "chart", args...)
}

func tryRenderChart(t *testing.T, chart string, args ...string) (manifest, string) {
	t.Helper()
	helm, err := parts.Find(t.Context(), "helm")
	if err != nil {
		t.Fatal(err)
	}
	args = append([]string{"template", chart, "--name-template=nodesteward", "--namespace=nodesteward"}, args...)
	cmd := exec.CommandContext(t.Context(), helm, args...)
	cmd.Env = append(cmd.Environ(), "KUBECONFIG="+filepath.Join(t.TempDir(), "none"))
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", err.Error() + ": " + stderr.String()
	}
	return manifest(out), ""
}

func render(t *testing.T, args ...string) manifest {
	t.Helper()
	m, refusal := tryRender(t, args...)
	if refusal != "" {
		t.Fatal(refusal)
	}
	return m
}

// find decodes the object of that kind and name, refusing fields that T lacks.
func find[T any](t *testing.T, m manifest, kind, name string) T {
	t.Helper()
	var object T
	for doc := range strings.SplitSeq(string(m), "\n---\n") {
		var head metav1.PartialObjectMetadata
		if err := yaml.Unmarshal([]byte(doc), &head); err != nil {
			t.Fatal(err)
		}
		if head.Kind == kind && head.Name == name {
			if err := yaml.UnmarshalStrict([]byte(doc), &object); err != nil {
				t.Fatalf("%s %s: %v", kind, name, err)
			}
			return object
		}
	}
	t.Fatalf("the chart has no %s %s", kind, name)
	return object
}

func agentPod(t *testing.T, m manifest) corev1.PodSpec {
	t.Helper()
	return find[appsv1.DaemonSet](t, m, "DaemonSet", "nodesteward").Spec.Template.Spec
}

package surge

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The file sets every field of format version 1. It is never edited.
func TestStoredMarkOpensWhole(t *testing.T) {
	stored, err := os.ReadFile("testdata/v1/mark.json")
	if err != nil {
		t.Fatal(err)
	}
	mark := ReadMark(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{MarkAnnotation: string(stored)}}})
	if again, err := json.Marshal(mark); string(again) != strings.TrimSpace(string(stored)) {
		t.Errorf("it is written back as %s (%v)", again, err)
	}
}

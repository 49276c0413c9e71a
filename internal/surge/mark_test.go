package surge

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The files set every field of format version 1. They are never edited.
func TestStoredMarkOpensWhole(t *testing.T) {
	for _, name := range []string{"mark.json", "mark-released.json", "mark-short.json", "mark-hold.json"} {
		stored, err := os.ReadFile("testdata/v1/" + name)
		if err != nil {
			t.Fatal(err)
		}
		mark := ReadMark(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{MarkAnnotation: string(stored)}}})
		if again, err := json.Marshal(mark); string(again) != strings.TrimSpace(string(stored)) {
			t.Errorf("%s is written back as %s (%v)", name, again, err)
		}
	}
}

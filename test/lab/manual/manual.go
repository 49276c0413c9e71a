// Package manual keeps the reference pages equal to the code.
package manual

import (
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const marker = "<!-- From here on, make reference writes this page. -->\n"

// Check fails unless the page ends with its marker and the text. With UPDATE_MANUAL set, it makes that so.
func Check(t *testing.T, path, text string) {
	t.Helper()
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	intro, written, found := strings.Cut(string(page), marker)
	switch {
	case !found:
		t.Fatalf("%s lacks the line %q", path, marker)
	case os.Getenv("UPDATE_MANUAL") != "":
		if err := os.WriteFile(path, []byte(intro+marker+text), 0o644); err != nil {
			t.Fatal(err)
		}
	case written != text:
		t.Errorf("%s differs from the code; run make reference\n%s", path, cmp.Diff(written, text))
	}
}

// Cell makes a help text fit for a Markdown table.
func Cell(text string) string {
	return strings.NewReplacer("|", `\|`, "<", "&lt;", "\n", " ").Replace(strings.ToUpper(text[:1]) + text[1:])
}

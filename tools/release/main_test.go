package main

import (
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/nodesteward/nodesteward/tools/release/artifact"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, content string) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, []byte(content), 0o644))
}

const program = "package main\n\nfunc main() {}\n"

// enterCheckout moves to a module of the repository's shape that takes no time to build.
func enterCheckout(t *testing.T) {
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	t.Chdir(t.TempDir())
	write(t, "go.mod", "module example.com/m\n")
	write(t, "go.sum", "")
	for _, folder := range []string{"cmd/nodesteward", "cmd/nodesteward-expander", "tools/release"} {
		write(t, folder+"/main.go", program)
	}
}

// release runs a command, and returns what it printed as its result and as notes.
func release(t *testing.T, o options, command string) (result, notes string, err error) {
	var stdout, stderr strings.Builder
	o.release, o.arches, o.out, o.stdout, o.stderr = "v1.2.3", "amd64", "dist", &stdout, &stderr
	err = o.run(t.Context(), command)
	return strings.TrimSpace(stdout.String()), stderr.String(), err
}

func version(t *testing.T) string {
	t.Helper()
	printed, _, err := release(t, options{}, "version")
	check(t, err)
	return printed
}

func TestTheVersionChangesWithTheCodeAndWithNothingElse(t *testing.T) {
	enterCheckout(t)
	last := version(t)
	if !regexp.MustCompile(`^v1\.2\.3-build-[0-9a-f]{12}$`).MatchString(last) {
		t.Errorf("the version is %q", last)
	}
	enterCheckout(t)
	if elsewhere := version(t); elsewhere != last {
		t.Errorf("the same code in another folder is %s, not %s", elsewhere, last)
	}
	for _, edit := range []struct {
		path, content string
		changes       bool
	}{
		{"README.md", "words", false},
		{"cmd/nodesteward/main_test.go", "package main", false},
		{"cmd/nodesteward/tagged_test.go", "//go:build node\n\npackage main", false},
		{"internal/part/part.go", "package part", false},
		{"cmd/nodesteward/part.go", `package main; import _ "example.com/m/internal/part"`, true},
		{"internal/part/part.go", "package part; var A int", true},
		{"internal/part/part_arm64.go", "package part", true},
		{"tools/release/main.go", program + "var a int", true},
		{"go.mod", "module example.com/m\ngo 1.22\n", true},
	} {
		write(t, edit.path, edit.content)
		now := version(t)
		if (now != last) != edit.changes {
			t.Errorf("%s: the version went from %s to %s", edit.path, last, now)
		}
		last = now
	}
}

func TestAnArchiveIsNamedForItsCodeOrSaysThatItIsNot(t *testing.T) {
	enterCheckout(t)
	path, notes, err := release(t, options{}, "image")
	if err != nil || path != "dist/nodesteward_"+version(t)+"_image.tar" || !strings.Contains(notes, "--set image.tag="+version(t)) {
		t.Errorf("wrote %s (%v), and said %q", path, err, notes)
	}
	if _, notes, err = release(t, options{version: "mine"}, "image"); err != nil || !strings.Contains(notes, "cannot be checked") {
		t.Errorf("a tag of one's own gives %q (%v)", notes, err)
	}
}

func startRegistry(t *testing.T, deny func(*http.Request) bool) (repository string) {
	handler := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if deny != nil && deny(r) {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String() + "/ops/nodesteward"
}

func digestOf(t *testing.T, repository, tag string) string {
	t.Helper()
	reference, err := name.NewTag(repository + ":" + tag)
	check(t, err)
	found, err := remote.Head(reference)
	check(t, err)
	return found.Digest.String()
}

func TestNoPushMovesATagToOtherCode(t *testing.T) {
	enterCheckout(t)
	repository := startRegistry(t, nil)
	push := func(version string) (notes string, err error) {
		_, notes, err = release(t, options{repository: repository, version: version}, "push")
		return notes, err
	}
	for _, version := range []string{"", "", "mine", "mine"} {
		if notes, err := push(version); err != nil || strings.Contains(notes, "other code") {
			t.Fatalf("pushing the same code as %q gives %q (%v)", version, notes, err)
		}
	}
	first, mine := digestOf(t, repository, version(t)), digestOf(t, repository, "mine")

	write(t, "cmd/nodesteward/main.go", program+"func init() { println() }")
	notes, err := push("")
	check(t, err)
	if digestOf(t, repository, version(t)) == first || !strings.Contains(notes, "other code") {
		t.Errorf("the new code has no image of its own, or this does not say that the release's tag is old: %q", notes)
	}
	for version, want := range map[string]string{"v1.2.3": first, "mine": mine} {
		if _, err := push(version); !errors.Is(err, artifact.ErrTagTaken) || digestOf(t, repository, version) != want {
			t.Errorf("the tag %s has moved, or was not refused: %v", version, err)
		}
	}
}

func TestATagThatCannotBeReadIsNotTakenForFree(t *testing.T) {
	enterCheckout(t)
	repository := startRegistry(t, func(r *http.Request) bool {
		return r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, "/mine")
	})
	_, _, err := release(t, options{repository: repository, version: "mine"}, "push")
	if err == nil || !strings.Contains(err.Error(), "cannot tell") {
		t.Errorf("got %v", err)
	}
}

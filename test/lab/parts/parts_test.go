package parts

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
	"time"
)

const program = "#!/bin/sh\necho fetched\n"

// maker serves files on loopback, with an empty PATH and an empty cache.
func maker(t *testing.T, files map[string]string) (finder, *httptest.Server) {
	t.Helper()
	t.Setenv("PATH", t.TempDir())
	tree := fstest.MapFS{}
	for name, content := range files {
		tree[name] = &fstest.MapFile{Data: []byte(content)}
	}
	server := httptest.NewServer(http.FileServerFS(tree))
	t.Cleanup(server.Close)
	return finder{cache: t.TempDir(), progress: io.Discard}, server
}

func archive(t *testing.T, name string) string {
	t.Helper()
	var out bytes.Buffer
	zipped := gzip.NewWriter(&out)
	files := tar.NewWriter(zipped)
	err := files.AddFS(fstest.MapFS{"tool/README": {}, name: {Data: []byte(program)}})
	if err := errors.Join(err, files.Close(), zipped.Close()); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func sum(content string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(content))) }

func TestDownloadsAreVerifiedAndCached(t *testing.T) {
	packed := archive(t, "tool/tool")
	for file, files := range map[string]map[string]string{
		"tool": {"tool": program, "sums": sum(program)},
		"tool.tar.gz": {
			"tool.tar.gz": packed,
			"sums":        sum("other") + "  tool.tar.gz.sbom\n" + sum(packed) + "  tool.tar.gz\n",
		},
	} {
		t.Run(file, func(t *testing.T) {
			f, server := maker(t, files)
			// Without micromamba on PATH, the conda package is passed over.
			tool := part{conda: "tool=1", release: release{"1", server.URL + "/" + file, server.URL + "/sums"}}
			for _, attempt := range []string{"download", "cache"} {
				path, err := f.find(t.Context(), "tool", tool)
				if err != nil {
					t.Fatalf("%s: %v", attempt, err)
				}
				if output, err := exec.Command(path).Output(); string(output) != "fetched\n" {
					t.Fatalf("%s: the program printed %q: %v", attempt, output, err)
				}
				server.Close()
			}
		})
	}
}

func TestBadDownloadsLeaveNothing(t *testing.T) {
	packed, wrong := archive(t, "tool/tool"), archive(t, "tool/other")
	for want, files := range map[string]map[string]string{
		"its SHA-256 is":           {"tool.tar.gz": packed[:20], "sums": sum(packed)},
		"no checksum is published": {"tool.tar.gz": packed, "sums": sum(packed) + "  other.tar.gz\n"},
		"sums: 404":                {"tool.tar.gz": packed},
		"has no file tool":         {"tool.tar.gz": wrong, "sums": sum(wrong)},
	} {
		t.Run(want, func(t *testing.T) {
			f, server := maker(t, files)
			_, err := f.find(t.Context(), "tool", part{release: release{"1", server.URL + "/tool.tar.gz", server.URL + "/sums"}})
			if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "put it on PATH") {
				t.Errorf("got the error %v, want %q and the remedy", err, want)
			}
			if left, _ := os.ReadDir(f.cache); len(left) != 0 {
				t.Errorf("the cache holds %v", left)
			}
		})
	}
}

func TestPathComesFirstUnlessTheVersionMatters(t *testing.T) {
	f, server := maker(t, map[string]string{"tool": program, "sums": sum(program)})
	installed := filepath.Join(os.Getenv("PATH"), "tool")
	if err := os.WriteFile(installed, []byte(program), 0o755); err != nil {
		t.Fatal(err)
	}
	for _, exact := range []bool{false, true} {
		path, err := f.find(t.Context(), "tool", part{exact: exact, release: release{"1", server.URL + "/tool", server.URL + "/sums"}})
		if err != nil || (path == installed) == exact {
			t.Errorf("with exact=%v, found %s: %v", exact, path, err)
		}
	}
}

func TestAProgramThatCannotBeFetchedNamesItsPackage(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	t.Setenv(CacheVariable, t.TempDir())
	if _, err := Find(t.Context(), "haproxy"); err == nil || !strings.Contains(err.Error(), "apt-get install haproxy") {
		t.Errorf("got the error %v", err)
	}
}

func TestAProgramFromCondaForgeNamesMicromambaWhereThatIsMissing(t *testing.T) {
	f, server := maker(t, nil)
	_, err := f.find(t.Context(), "tool", part{conda: "tool=1", release: release{"1", server.URL + "/tool", server.URL + "/sums"}})
	if err == nil || !strings.Contains(err.Error(), "or install micromamba") {
		t.Errorf("got the error %v", err)
	}
}

func TestASilentServerIsGivenUp(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	defer server.Close()
	ctx, cancel := context.WithTimeout(t.Context(), connectTimeout)
	defer cancel()
	if _, err := download(ctx, server.URL, time.Millisecond); err == nil || !strings.Contains(err.Error(), "no answer in 1ms") {
		t.Errorf("got the error %v", err)
	}
}

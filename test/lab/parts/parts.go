// Package parts finds the programs that the lab runs: on PATH, else in a cache that it fills
// from conda-forge, from Debian's packages or from the makers' own releases.
package parts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"
)

// CacheVariable names the folder to keep fetched programs in, instead of the user's cache.
const CacheVariable = "LAB_CACHE"

// connectTimeout is how long a source may stay silent before the next one is tried.
const connectTimeout = 10 * time.Second

// part says where a program comes from.
type part struct {
	// module is a Go module whose root is the program, as PATH@VERSION.
	module string
	// conda is a conda-forge package, as NAME=VERSION.
	conda   string
	debian  debian
	release release
	// system is the Debian package to install by hand, for the message when no source works.
	system string
	// exact ignores PATH, for a program whose version decides whether a check passes.
	exact bool
}

type finder struct {
	cache    string
	progress io.Writer
}

// Find returns the path of a program, and fetches it first if it must.
func Find(ctx context.Context, name string) (string, error) {
	cache := os.Getenv(CacheVariable)
	if cache == "" {
		base, err := os.UserCacheDir()
		if err != nil {
			return "", fmt.Errorf("%w: set %s to a folder for fetched programs", err, CacheVariable)
		}
		cache = filepath.Join(base, "nodesteward-lab")
	}
	cache, err := filepath.Abs(cache)
	if err != nil {
		return "", err
	}
	return finder{cache: cache, progress: os.Stderr}.find(ctx, name, catalogue(runtime.GOARCH)[name])
}

// source is one way to get a program into a folder, as bin/NAME.
type source struct {
	label, dir string
	fetch      func(ctx context.Context, dir string) error
}

func (f finder) find(ctx context.Context, name string, p part) (string, error) {
	if path, err := exec.LookPath(name); err == nil && !p.exact {
		return path, nil
	}
	sources := f.sources(name, p)
	if len(sources) == 0 {
		return "", p.missing(name, nil)
	}
	// Test binaries of several packages may ask at once.
	unlock, err := f.lock()
	if err != nil {
		return "", err
	}
	defer unlock()

	// A folder counts only once it has this file, so a fetch that was cut short is done again.
	const complete = ".complete"
	isCached := func(s source) bool {
		_, err := os.Stat(filepath.Join(s.dir, complete))
		return err == nil
	}
	// A module is tried before a cached program from elsewhere, which may be older.
	if i := slices.IndexFunc(sources, isCached); i >= 0 && p.module == "" {
		sources = sources[i:]
	}
	var failures []error
	for _, s := range sources {
		if isCached(s) {
			return filepath.Join(s.dir, "bin", name), nil
		}
		fmt.Fprintf(f.progress, "fetching %s (%s) into %s\n", name, s.label, s.dir)
		err := os.RemoveAll(s.dir)
		if err == nil {
			err = s.fetch(ctx, s.dir)
		}
		if err == nil {
			return filepath.Join(s.dir, "bin", name), os.WriteFile(filepath.Join(s.dir, complete), nil, 0o600)
		}
		failures = append(failures, fmt.Errorf("  %s: %w", s.label, err), os.RemoveAll(s.dir))
	}
	return "", p.missing(name, errors.Join(failures...))
}

func (f finder) sources(name string, p part) []source {
	var sources []source
	if _, version, is := strings.Cut(p.module, "@"); is {
		sources = append(sources, source{
			label: "go", dir: filepath.Join(f.cache, "go-"+name+"-"+version),
			fetch: func(ctx context.Context, dir string) error { return buildModule(ctx, p.module, dir, name) },
		})
	}
	if p.conda != "" {
		sources = append(sources, source{
			label: "micromamba", dir: filepath.Join(f.cache, "conda-"+strings.ReplaceAll(p.conda, "=", "-")),
			fetch: func(ctx context.Context, dir string) error { return installConda(ctx, p.conda, dir) },
		})
	}
	if p.debian.name != "" {
		sources = append(sources, source{
			label: "apt-get", dir: filepath.Join(f.cache, "debian-"+p.debian.name), fetch: p.debian.install,
		})
	}
	if p.release.url != "" {
		sources = append(sources, source{
			label: p.release.url, dir: filepath.Join(f.cache, name+"-"+p.release.version),
			fetch: func(ctx context.Context, dir string) error {
				return p.release.install(ctx, filepath.Join(dir, "bin", name))
			},
		})
	}
	return sources
}

func (p part) missing(name string, attempts error) error {
	remedy := "install it and put it on PATH"
	if name := cmp.Or(p.system, p.debian.name); name != "" {
		remedy += " (on Debian or Ubuntu: apt-get install " + name + ")"
	}
	if p.exact {
		remedy = "allow the download"
	}
	if _, err := exec.LookPath("micromamba"); err != nil && p.conda != "" {
		remedy += ", or install micromamba, which gets it from conda-forge"
	}
	return errors.Join(fmt.Errorf("%s is needed: %s", name, remedy), attempts)
}

func (f finder) lock() (unlock func(), err error) {
	if err := os.MkdirAll(f.cache, 0o750); err != nil {
		return nil, err
	}
	dir, err := os.Open(f.cache)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX); err != nil {
		return nil, errors.Join(fmt.Errorf("lock %s: %w", f.cache, err), dir.Close())
	}
	return func() { _ = dir.Close() }, nil
}

// buildModule works in a module of its own, because go install refuses one that has replace directives.
func buildModule(ctx context.Context, module, dir, name string) error {
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	path, _, _ := strings.Cut(module, "@")
	for _, args := range [][]string{{"mod", "init", "lab"}, {"get", "-tool", module}, {"build", "-buildvcs=false", "-o", "bin/" + name, path}} {
		if err := run(ctx, "go", append([]string{"-C", dir}, args...)...); err != nil {
			return err
		}
	}
	return nil
}

func installConda(ctx context.Context, spec, dir string) error {
	return run(ctx, "micromamba", "create", "--yes", "--quiet",
		"--prefix", dir, "--override-channels", "--channel", "conda-forge", spec)
}

func run(ctx context.Context, program string, args ...string) error {
	if output, err := exec.CommandContext(ctx, program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%w %s", err, strings.TrimSpace(string(output)))
	}
	return nil
}

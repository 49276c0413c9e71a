package artifact

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// ownFiles makes `go list` print the files of this module's packages, one on each line.
const ownFiles = `{{if and .Module .Module.Main}}
{{range .GoFiles}}{{$.Dir}}/{{.}}
{{end}}{{range .IgnoredGoFiles}}{{$.Dir}}/{{.}}
{{end}}{{range .EmbedFiles}}{{$.Dir}}/{{.}}
{{end}}{{end}}`

// SourceID is a hash of what goes into the image of the module at root: its code, this builder, its dependencies and Go's
// version. It reads the files and not git, so an edit that is not committed counts, and a commit to the manual does not.
func SourceID(ctx context.Context, root string) (string, error) {
	root, err := filepath.Abs(root)
	if err != nil {
		return "", err
	}
	goVersion, err := runGo(ctx, root, "amd64", "env", "GOVERSION")
	if err != nil {
		return "", err
	}
	listed, err := runGo(ctx, root, "amd64", "list", "-deps", "-f", ownFiles, "./cmd/...", "./tools/release/...")
	if err != nil {
		return "", err
	}
	paths := strings.FieldsFunc(listed, func(r rune) bool { return r == '\n' })
	paths = slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") })
	paths = append(paths, filepath.Join(root, "go.mod"), filepath.Join(root, "go.sum"))
	slices.Sort(paths)

	summary := []byte(goVersion)
	for _, path := range paths {
		content, err := os.ReadFile(path)
		if err != nil {
			return "", err
		}
		summary = fmt.Appendf(summary, "%x %s\n", sha256.Sum256(content), strings.TrimPrefix(path, root))
	}
	return fmt.Sprintf("%.6x", sha256.Sum256(summary)), nil
}

// runGo runs the go command with the settings of a release build.
func runGo(ctx context.Context, root, arch string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Dir = root
	cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+arch)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("go %s for linux/%s: %w\n%s", args[0], arch, err, &stderr)
	}
	return string(out), nil
}

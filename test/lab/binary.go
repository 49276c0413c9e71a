package lab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

// deadEndpoint is on loopback, and refuses connections.
const deadEndpoint = "http://127.0.0.1:1"

// Root returns the folder of the checkout that the process runs in.
func Root() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "cmd", "nodesteward")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("the lab builds the agent from source: run it inside the nodesteward checkout")
}

// Binary builds bin/lab/nodesteward, once in a process, and returns its path.
var Binary = sync.OnceValues(func() (string, error) { return build(".", "./cmd/nodesteward") })

// MetadataMock builds AWS's ec2-metadata-mock, which tools/metadata-mock/go.mod pins, and returns its path.
func MetadataMock() (string, error) {
	return build("tools/metadata-mock", "github.com/aws/amazon-ec2-metadata-mock/cmd/ec2-metadata-mock")
}

func build(module, pkg string) (string, error) {
	root, err := Root()
	if err != nil {
		return "", err
	}
	path := filepath.Join(root, "bin", "lab", filepath.Base(pkg))
	cmd := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", path, pkg)
	cmd.Dir = filepath.Join(root, module)
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build %s: %w\n%s", pkg, err, output)
	}
	return path, nil
}

// Command prepares a run of the binary that inherits nothing from the caller's environment. The metadata
// service, the AWS API and D-Bus lead nowhere until an entry appended to Env says otherwise.
func Command(home string, args ...string) (*exec.Cmd, error) {
	binary, err := Binary()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(binary, args...)
	cmd.Dir = home
	cmd.Env = []string{
		"HOME=" + home,
		"AWS_ENDPOINT_URL=" + deadEndpoint,
		"AWS_ENDPOINT_URL_STS=" + deadEndpoint,
		"AWS_EC2_METADATA_SERVICE_ENDPOINT=" + deadEndpoint,
		"AWS_ACCESS_KEY_ID=lab", "AWS_SECRET_ACCESS_KEY=lab-secret",
		"DBUS_SYSTEM_BUS_ADDRESS=unix:path=" + filepath.Join(home, "no-bus"),
	}
	return cmd, nil
}

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Code           int
}

func (r Result) String() string {
	return fmt.Sprintf("exit %d\nstdout: %s\nstderr: %s", r.Code, r.Stdout, r.Stderr)
}

// Exec runs a Command to its end, with env added. A failing exit status is a Result, not an error.
func Exec(ctx context.Context, env []string, args ...string) (Result, error) {
	home, err := os.MkdirTemp("", "nodesteward-home-")
	if err != nil {
		return Result{}, err
	}
	defer os.RemoveAll(home)
	cmd, err := Command(home, args...)
	if err != nil {
		return Result{}, err
	}
	var stdout, stderr bytes.Buffer
	cmd.Env, cmd.Stdout, cmd.Stderr = append(cmd.Env, env...), &stdout, &stderr
	process, err := StartProcess(cmd, os.DevNull)
	if err != nil {
		return Result{}, err
	}
	select {
	case <-process.Done():
	case <-ctx.Done():
		process.Kill()
		err = fmt.Errorf("nodesteward %s: %w", strings.Join(args, " "), ctx.Err())
	}
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: process.ExitCode()}, err
}

// Exec runs a command of the binary as the cluster's administrator.
func (c *Cluster) Exec(ctx context.Context, args ...string) (Result, error) {
	return Exec(ctx, []string{"KUBECONFIG=" + c.Kubeconfig}, args...)
}

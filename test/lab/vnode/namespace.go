package vnode

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
)

const (
	// HostIP is the test's address: the control plane and the stand-ins listen there.
	HostIP = "10.77.0.1"
	// NodeIP is the virtual node's address. The files under guest repeat both.
	NodeIP = "10.77.0.2"

	podNetwork = "10.78.0.0/24"
	tapDevice  = "vnode0"
)

// Isolated returns a command that runs in a new network namespace, with no route out.
func Isolated(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	return cmd
}

// SetUpNetwork makes the link to the virtual node. It refuses any namespace but a new one, so
// that neither the node's root shell nor an AWS client can meet a real network.
func SetUpNetwork(ctx context.Context) error {
	links, err := net.Interfaces()
	if err != nil {
		return err
	}
	if slices.ContainsFunc(links, func(l net.Interface) bool { return l.Flags&net.FlagUp != 0 }) {
		return errors.New("this network namespace is in use: run the program through vnode.Isolated")
	}
	cmd := exec.CommandContext(ctx, "ip", "-batch", "-")
	cmd.Stdin = strings.NewReader(strings.Join([]string{
		"link set lo up",
		"tuntap add " + tapDevice + " mode tap",
		"address add " + HostIP + "/24 dev " + tapDevice,
		"link set " + tapDevice + " up",
		"route add " + podNetwork + " via " + NodeIP,
	}, "\n") + "\n")
	return run(cmd)
}

// CheckHost names whatever this machine lacks to run a virtual node.
func CheckHost() error {
	var missing []error
	if os.Geteuid() != 0 {
		missing = append(missing, errors.New("the virtual node needs root, for its network namespace and its disk"))
	}
	if runtime.GOARCH != "amd64" {
		missing = append(missing, errors.New("the virtual node needs an amd64 host, whose kubelet and clock it borrows"))
	}
	for _, need := range []struct{ program, debianPackage string }{
		{"qemu-system-x86_64", "qemu-system-x86"}, {"mmdebstrap", "mmdebstrap"},
		{"mke2fs", "e2fsprogs"}, {"ip", "iproute2"}, {"tar", "tar"},
	} {
		if _, err := exec.LookPath(need.program); err != nil {
			missing = append(missing, fmt.Errorf("%s is not on PATH: apt-get install %s", need.program, need.debianPackage))
		}
	}
	return errors.Join(missing...)
}

func run(cmd *exec.Cmd) error {
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}

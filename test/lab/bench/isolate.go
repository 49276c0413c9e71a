package bench

import (
	"errors"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/nodesteward/nodesteward/test/lab"
)

// By default NTH dials the real metadata address, and cAdvisor that and the container runtimes' sockets.
// So a run with peers has a network of its own, with nothing but loopback, and each peer has its own /run.

// Isolate makes a command start in a new network namespace, where it must call RaiseLoopback.
func Isolate(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGTERM}
}

// RaiseLoopback brings up the only interface of a new network namespace.
func RaiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}

// RequireIsolation returns an error if any interface but loopback is up.
func RequireIsolation() error {
	interfaces, err := net.Interfaces()
	for _, link := range interfaces {
		if link.Flags&net.FlagUp != 0 && link.Flags&net.FlagLoopback == 0 {
			err = errors.Join(err, fmt.Errorf("refusing to start a peer that could reach a network through %s", link.Name))
		}
	}
	return err
}

// startPeer starts a peer in a mount namespace in which runDir stands at /run and /var/run.
func (r *run) startPeer(runDir string, node *lab.Node, env, args []string) (*lab.Process, error) {
	if err := RequireIsolation(); err != nil {
		return nil, err
	}
	const script = `mount -n --bind "$0" /run && { [ -L /var/run ] || mount -n --bind "$0" /var/run; } && exec "$@"`
	cmd := exec.Command("sh", append([]string{"-c", script, runDir}, args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS} // Go also makes its mounts private
	cmd.Env = append(env, "PATH=/usr/sbin:/usr/bin:/sbin:/bin", "HOME="+runDir,
		"AWS_EC2_METADATA_SERVICE_ENDPOINT="+node.IMDS.URL, "GCE_METADATA_HOST=127.0.0.1:1",
		"AWS_ENDPOINT_URL=http://127.0.0.1:1", "AWS_ACCESS_KEY_ID=lab", "AWS_SECRET_ACCESS_KEY=lab-secret")
	return r.cluster.StartProcess(cmd, filepath.Join(runDir, "log"))
}

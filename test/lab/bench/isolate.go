package bench

import (
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/nodesteward/nodesteward/test/lab"
)

// By default NTH dials the real metadata address, and cAdvisor that and the container runtimes' sockets.
// So a run with peers has a network of its own, with nothing but loopback, and each peer has its own /run.

// startPeer starts a peer in a mount namespace in which runDir stands at /run and /var/run.
func (r *run) startPeer(runDir string, node *lab.Node, env, args []string) (*lab.Process, error) {
	if err := lab.RequireIsolation(); err != nil {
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

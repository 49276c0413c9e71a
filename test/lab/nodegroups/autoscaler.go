package nodegroups

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/nodesteward/nodesteward/test/lab"
)

// StartAutoscaler starts the real one on these groups. It looks every 2 s, and removes a node that has been unneeded for 6 s.
func (c *Cloud) StartAutoscaler(cluster *lab.Cluster, binary string, flags ...string) (*lab.Process, error) {
	// Built with another provider, it would call a real cloud.
	if err := lab.RequireIsolation(); err != nil {
		return nil, err
	}
	config := filepath.Join(cluster.Dir, "autoscaler.yaml")
	address, err := lab.FreeAddress(lab.LoopbackIP())
	if err := errors.Join(err, os.WriteFile(config, []byte("address: "+c.Address+"\n"), 0o600)); err != nil {
		return nil, err
	}
	cmd := exec.Command(binary, append([]string{
		"--cloud-provider=externalgrpc", "--cloud-config=" + config, "--kubeconfig=" + cluster.Kubeconfig, "--address=" + address,
		"--leader-elect=false", "--scan-interval=2s", "--scale-down-unneeded-time=6s", "--scale-down-delay-after-add=0s",
		"--unremovable-node-recheck-timeout=2s", "--node-delete-delay-after-taint=0s", "--v=2",
	}, flags...)...)
	cmd.Env = []string{"HOME=" + cluster.Dir, "GCE_METADATA_HOST=127.0.0.1:1"}
	return cluster.StartProcess(cmd, filepath.Join(cluster.Dir, "autoscaler.log"))
}

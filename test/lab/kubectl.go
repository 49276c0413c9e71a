package lab

import (
	"context"
	"os/exec"

	"github.com/nodesteward/nodesteward/test/lab/parts"
)

// KubectlDrain starts the real kubectl drain. It spares the pod that the agent's token is bound to, which is no real DaemonSet's.
func (n *Node) KubectlDrain(ctx context.Context, flags ...string) (*Process, error) {
	path, err := parts.Find(ctx, "kubectl")
	if err != nil {
		return nil, err
	}
	c := n.cluster
	cmd := exec.Command(path, append([]string{
		"drain", n.Name, "--ignore-daemonsets", "--pod-selector=!" + credentialLabel, "--kubeconfig=" + c.Kubeconfig,
	}, flags...)...)
	cmd.Env = []string{"HOME=" + c.Dir}
	process, err := c.StartProcess(cmd, c.path("kubectl-"+RandomSuffix()+".log"))
	if err == nil {
		context.AfterFunc(ctx, process.Kill)
	}
	return process, err
}

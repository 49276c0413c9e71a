//go:build integration

package integration

import (
	"os/exec"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/manual"
	"github.com/nodesteward/nodesteward/test/lab/parts"
)

// installShell runs a script from the root of the repository, as a user of the scene's cluster.
func installShell(s *scene, script string) string {
	s.t.Helper()
	helm, err := parts.Find(s.ctx, "helm")
	must(s.t, err)
	cmd := exec.CommandContext(s.ctx, "sh", "-ec", script)
	cmd.Dir = "../.."
	cmd.Env = append(append(cmd.Environ(), "MAKEFLAGS=", "MAKELEVEL="), manual.HelmEnv(helm, s.Kubeconfig, s.Dir)...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		s.t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

func TestInstallUnderOtherNamesAndUpgradeByTheManual(t *testing.T) {
	s := newPrivateScene(t, lab.Options{})
	node := s.node("a")
	_, err := installHelm(s, "install", "nodesteward", installChart, "--create-namespace",
		"--set=imdsEndpoint="+node.IMDS.URL+",systemd.enabled=false,image.tag=old,image.digest=sha256:"+strings.Repeat("0", 64),
		"--set=fullnameOverride=keeper,serviceAccount.create=false,serviceAccount.name=mine,commonLabels.team=ops")
	must(t, err)
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "mine"}}
	_, err = s.Client.CoreV1().ServiceAccounts(lab.AgentNamespace).Create(s.ctx, account, metav1.CreateOptions{})
	must(t, err)
	agent, other := installRun(s, node, "agent"), s.node("b")

	cordon := func(node *lab.Node) error {
		_, err := chartClient(s, agent.token).CoreV1().Nodes().Patch(s.ctx, node.Name, types.MergePatchType,
			[]byte(`{"spec":{"unschedulable":true}}`), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
		return err
	}
	s.eventually("the policy to confine the account", func() error {
		err := cordon(other)
		return lab.Want(err != nil && strings.Contains(err.Error(), "may change only that node"), "cordoning another node gives %v", err)
	})
	must(t, cordon(node))
	agent.Stop()

	steps, err := manual.ReadUpgrade("../..")
	must(t, err)
	installShell(s, steps.Upgrade)
	agents, err := s.Client.AppsV1().DaemonSets(lab.AgentNamespace).Get(s.ctx, "keeper", metav1.GetOptions{})
	must(t, err)
	want := "localhost/nodesteward:" + installShell(s, "make -s version")
	if got := agents.Spec.Template.Spec.Containers[0].Image; got != want {
		t.Errorf("after the upgrade the image is %s, want %s", got, want)
	}
}

//go:build node

package node_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/awsfake"
	"github.com/nodesteward/nodesteward/test/lab/imdsfake"
	"github.com/nodesteward/nodesteward/test/lab/parts"
	"github.com/nodesteward/nodesteward/test/lab/vnode"
)

const (
	nodeName   = "vnode"
	instanceID = "i-0123456789abcdef0"
	namespace  = "nodesteward"
	hookName   = "nodesteward"
	chart      = "../../deploy/chart"
	// These two are repeated in testdata/values.yaml.
	imdsAddress = vnode.HostIP + ":1338"
	awsAddress  = vnode.HostIP + ":4566"

	agentAddress = vnode.NodeIP + ":9873"
	machineAge   = 3*24*time.Hour + time.Hour
	// Under emulation a pod may take minutes to start.
	patience = 6 * time.Minute

	// notInstalled is in place of the values of a scenario that installs a chart itself.
	notInstalled = ""
)

// rig is a control plane, one real node, and stand-ins for the metadata service and the AWS API.
type rig struct {
	machine    *vnode.Machine
	kubeconfig string
	client     kubernetes.Interface
	imds       *imdsfake.Server
	aws        *awsfake.Server
	values     string // those of the release, if there is one
}

func newRig(t *testing.T) *rig {
	r := &rig{machine: &vnode.Machine{Dir: *attach}}
	if *attach == "" {
		r.boot(t)
	}
	r.kubeconfig = filepath.Join(r.machine.Dir, "admin.kubeconfig")
	config, err := clientcmd.BuildConfigFromFlags("", r.kubeconfig)
	check(t, err)
	config.QPS = -1
	r.client, err = kubernetes.NewForConfig(config)
	check(t, err)

	r.imds, err = imdsfake.Listen(imdsAddress, imdsfake.Identity{
		InstanceID: instanceID, PrivateIP: vnode.NodeIP, PendingTime: time.Now().Add(-machineAge),
	})
	check(t, err)
	t.Cleanup(r.imds.Close)
	r.imds.SetTargetState("InService")
	r.aws, err = awsfake.Start(awsAddress)
	check(t, err)
	t.Cleanup(r.aws.Close)
	r.aws.AddGroup(awsfake.Group{Name: "workers", Hooks: []awsfake.Hook{{Name: hookName, Heartbeat: 5 * time.Minute}}}, instanceID)

	check(t, r.machine.Import(t.Context(), filepath.Join(*built, "image.tar")))
	r.awaitInService(t)
	t.Log(r.sh(t, `echo "Linux $(uname -r), $(systemctl --version | head -n1), $(containerd --version | cut -d' ' -f1,3), $(stat -fc %T /sys/fs/cgroup)"`),
		"and kubelet", r.node(t).Status.NodeInfo.KubeletVersion)
	return r
}

func (r *rig) boot(t *testing.T) {
	ctx := t.Context()
	check(t, vnode.SetUpNetwork(ctx))
	cluster, err := lab.Start(ctx, lab.Options{
		Address: vnode.HostIP,
		// There is no kube-proxy on this side, so webhooks are called at their pods' addresses.
		APIServerFlags: []string{"--enable-aggregator-routing"},
	})
	check(t, err)
	t.Cleanup(cluster.Close)
	kubeconfig, err := os.ReadFile(cluster.Kubeconfig)
	check(t, err)
	startPeer(t, cluster)

	r.machine.Dir = cluster.Dir
	stop, err := r.machine.Boot(ctx, vnode.Config{
		Name: nodeName, ProviderID: "aws:///" + imdsfake.Zone + "/" + instanceID,
		Kubeconfig: kubeconfig, Kubelet: program(t, "kubelet"), KubeProxy: program(t, "kube-proxy"),
	})
	check(t, err)
	t.Cleanup(stop)

	if *keep {
		check(t, os.WriteFile(filepath.Join(cluster.Dir, "pid"), []byte(strconv.Itoa(os.Getpid())), 0o600))
		t.Cleanup(func() {
			fmt.Printf("The machine stays up until interrupted. Use it with: make test-node ATTACH=%s RUN=...\n", cluster.Dir)
			interrupted, stop := signal.NotifyContext(context.Background(), os.Interrupt)
			defer stop()
			<-interrupted.Done()
		})
	}
}

// begin gives a scenario a node in service with a ready agent, unless it wants none, and tidies up after it.
func (r *rig) begin(t *testing.T, values string) {
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		if t.Failed() {
			r.dump(ctx, t)
		}
		all := metav1.ListOptions{}
		check(t, r.client.PolicyV1().PodDisruptionBudgets("default").DeleteCollection(ctx, metav1.DeleteOptions{}, all))
		check(t, r.client.CoreV1().Pods("default").DeleteCollection(ctx, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}, all))
	})
	if values == notInstalled {
		r.values = values
		r.helm(t, "uninstall", "nodesteward", "--ignore-not-found")
		r.awaitInService(t)
		return
	}
	if values != r.values {
		r.values = values
		r.install(t)
	}
	r.awaitInService(t)
	r.awaitAgent(t)
}

func (r *rig) dump(ctx context.Context, t *testing.T) {
	if node, err := r.getNode(ctx); err == nil {
		t.Logf("the Node has taints %v and annotations %v", node.Spec.Taints, node.Annotations)
	}
	out, err := r.machine.Run(ctx, "tail -n 30 /var/log/pods/nodesteward_*/*/*.log | cut -d' ' -f4-; journalctl -n 10 -o cat -u kubelet | cut -c -300")
	t.Log(out, err)
}

// install is `helm install` or `helm upgrade`. Each call replaces the agent's pod.
func (r *rig) install(t *testing.T) {
	t.Helper()
	r.helm(t, "upgrade", "--install", "nodesteward", chart, "--create-namespace", "--values=testdata/values.yaml",
		"--set="+r.values, "--set-string=image.tag="+builtVersion(t)+",podAnnotations.rollout="+lab.RandomSuffix())
	r.awaitAgent(t)
}

func (r *rig) helm(t *testing.T, args ...string) {
	t.Helper()
	r.run(t, program(t, "helm"), append(args, "--namespace="+namespace, "--timeout="+patience.String())...)
}

// command prepares a program to run as the cluster's administrator.
func (r *rig) command(ctx context.Context, path string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Env = []string{"HOME=" + *built, "KUBECONFIG=" + r.kubeconfig}
	return cmd
}

// run also works in a cleanup, when the test's context has ended.
func (r *rig) run(t *testing.T, path string, args ...string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), patience)
	defer cancel()
	cmd := r.command(ctx, path, args...)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
}

// sh runs a line of shell on the node.
func (r *rig) sh(t *testing.T, line string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), patience)
	defer cancel()
	out, err := r.machine.Run(ctx, line)
	check(t, err)
	return out
}

func (r *rig) kubeletState(ctx context.Context) (string, error) {
	return r.machine.Run(ctx, "systemctl show --value -p ActiveState kubelet.service")
}

// serve runs a program beside the control plane for the rest of the scenario, in a folder
// that holds its configuration as the file "config".
func serve(t *testing.T, name, config string, args ...string) {
	t.Helper()
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "config"), []byte(config), 0o600))
	cmd := exec.CommandContext(t.Context(), program(t, name), args...)
	cmd.Dir = dir
	process, err := lab.StartProcess(cmd, filepath.Join(dir, "log"))
	check(t, err)
	t.Cleanup(func() {
		process.Kill()
		if t.Failed() {
			t.Logf("%s said:\n%s", name, lab.Tail(process.Logs(), 15))
		}
	})
}

func program(t *testing.T, name string) string {
	t.Helper()
	path, err := parts.Find(context.Background(), name)
	check(t, err)
	return path
}

// await polls gently: every request to the node costs it emulated time.
func await(t *testing.T, what string, condition func() error) {
	t.Helper()
	awaitFor(t, patience, what, condition)
}

func awaitFor(t *testing.T, limit time.Duration, what string, condition func() error) {
	t.Helper()
	for end := time.Now().Add(limit); ; time.Sleep(time.Second) {
		err := condition()
		if err == nil {
			return
		}
		if time.Now().After(end) {
			t.Fatalf("waited %s for %s: %v", limit, what, err)
		}
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

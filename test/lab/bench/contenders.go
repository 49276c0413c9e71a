package bench

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/imdsfake"
)

// install copies a program 32 KiB at a time, as unpacking an image does. How a file was written sets the size
// of the pieces in which the kernel maps it: a binary that was written in one call is resident as a whole.
func (r *run) install(path string) (string, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	file, err := os.CreateTemp(r.cluster.Dir, filepath.Base(path)+"-")
	if err != nil {
		return "", err
	}
	for piece := range slices.Chunk(content, 32<<10) {
		if _, err = file.Write(piece); err != nil {
			break
		}
	}
	return file.Name(), errors.Join(err, file.Chmod(0o700), file.Close())
}

// drainer is a program that acts on a spot notice.
type drainer struct {
	name string
	// start returns once the program polls for a notice.
	start func(context.Context, *lab.Node) (*lab.Process, error)
	// paced is set if its own rate limit decides how long a drain takes, and not the machine.
	paced bool
}

func (r *run) drainers() []drainer {
	all := []drainer{{name: ours, start: func(ctx context.Context, node *lab.Node) (*lab.Process, error) {
		agent, err := r.startAgent(ctx, node)
		if err != nil {
			return nil, err
		}
		return agent.Process, nil
	}}}
	if r.NTH != "" {
		with := func(flags ...string) func(context.Context, *lab.Node) (*lab.Process, error) {
			return func(ctx context.Context, node *lab.Node) (*lab.Process, error) { return r.startNTH(ctx, node, flags) }
		}
		all = append(all, drainer{nth, with(), true}, drainer{nthTuned, with("--kube-api-qps=1000", "--kube-api-burst=2000"), false})
	}
	return all
}

// startAgent keeps every default but D-Bus, which the lab's nodes lack.
func (r *run) startAgent(ctx context.Context, node *lab.Node, flags ...string) (*lab.Agent, error) {
	agent, err := node.StartAgent(ctx, lab.AgentOptions{Binary: r.Binary, Flags: append(flags, "--kubelet-unit=", "--on-shutdown=ignore")})
	if err != nil {
		return nil, err
	}
	return agent, agent.WaitReported(ctx)
}

// startNTH gives it the files and variables of a pod, since it takes no kubeconfig.
func (r *run) startNTH(ctx context.Context, node *lab.Node, flags []string) (*lab.Process, error) {
	token, err := r.peerToken(ctx, node)
	if err != nil {
		return nil, err
	}
	api, err := url.Parse(r.cluster.Config.Host)
	if err != nil {
		return nil, err
	}
	runDir, err := os.MkdirTemp(r.cluster.Dir, "nth-")
	if err != nil {
		return nil, err
	}
	secrets := filepath.Join(runDir, "secrets/kubernetes.io/serviceaccount")
	if err := errors.Join(os.MkdirAll(secrets, 0o700), os.WriteFile(secrets+"/token", []byte(token), 0o600),
		os.WriteFile(secrets+"/ca.crt", r.cluster.Config.CAData, 0o600)); err != nil {
		return nil, err
	}
	process, err := r.startPeer(runDir, node, []string{"KUBERNETES_SERVICE_HOST=" + api.Hostname(), "KUBERNETES_SERVICE_PORT=" + api.Port()},
		append([]string{r.NTH, "--node-name=" + node.Name, "--metadata-url=" + node.IMDS.URL}, flags...))
	if err != nil {
		return nil, err
	}
	return process, process.WaitUntil(ctx, "NTH to poll", func() error {
		return lab.Want(node.IMDS.Requests(imdsfake.SpotPath) > 0, "it has not asked for a spot notice")
	})
}

// peerToken may do anything. It carries the node's name, by which the audit log tells whose a request is.
func (r *run) peerToken(ctx context.Context, node *lab.Node) (string, error) {
	meta := metav1.ObjectMeta{Name: "peer-" + node.Name}
	accounts := r.cluster.Client.CoreV1().ServiceAccounts(metav1.NamespaceDefault)
	_, accountErr := accounts.Create(ctx, &corev1.ServiceAccount{ObjectMeta: meta}, metav1.CreateOptions{})
	_, bindingErr := r.cluster.Client.RbacV1().ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"},
		Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: metav1.NamespaceDefault, Name: meta.Name}},
	}, metav1.CreateOptions{})
	if err := errors.Join(accountErr, bindingErr); err != nil {
		return "", err
	}
	request, err := accounts.CreateToken(ctx, meta.Name, &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Node", Name: node.Name},
	}}, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	return request.Status.Token, nil
}

// tunedCAdvisor samples as often as the agent, and only the same cgroups and kinds of figure.
func tunedCAdvisor(subtree string) []string {
	return []string{
		"--housekeeping_interval=10s", "--max_housekeeping_interval=15s", "--enable_metrics=cpu,memory,oom_event,pressure",
		"--docker_only", "--raw_cgroup_prefix_whitelist=" + subtree, "--disable_root_cgroup_stats", "--store_container_labels=false",
		"--event_storage_event_limit=default=0", "--event_storage_age_limit=default=0",
	}
}

// startCAdvisor returns the process and the URL of its metrics.
func (r *run) startCAdvisor(ctx context.Context, node *lab.Node, flags []string) (*lab.Process, string, error) {
	address, err := lab.FreeAddress(node.IP)
	if err != nil {
		return nil, "", err
	}
	runDir, err := os.MkdirTemp(r.cluster.Dir, "cadvisor-")
	if err != nil {
		return nil, "", err
	}
	_, port, _ := net.SplitHostPort(address) // FreeAddress made it
	process, err := r.startPeer(runDir, node, nil, append([]string{r.CAdvisor, "--listen_ip=" + node.IP, "--port=" + port}, flags...))
	if err != nil {
		return nil, "", err
	}
	return process, "http://" + address + "/metrics", process.WaitUntil(ctx, "cAdvisor to listen", func() error {
		code, _, err := lab.Get(ctx, "http://"+address+"/healthz")
		return errors.Join(err, lab.Want(code == http.StatusOK, "/healthz is %d", code))
	})
}

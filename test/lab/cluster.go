package lab

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/nodesteward/nodesteward/test/lab/parts"
)

// Options adjusts a control plane. The zero value is the usual one.
type Options struct {
	// Address is the IP that the API server binds and advertises. The default is one on loopback.
	Address string
	// APIServerFlags and ControllerFlags come last, so they win.
	APIServerFlags, ControllerFlags []string
	// Controllers takes the place of the usual list.
	Controllers string
	NoScheduler bool
}

// Cluster is etcd, kube-apiserver, kube-controller-manager and kube-scheduler.
type Cluster struct {
	// Dir holds the data and the logs. Close removes it.
	Dir string
	// Client, Config and Kubeconfig (a path) are an administrator's.
	Client     kubernetes.Interface
	Config     *rest.Config
	Kubeconfig string

	ctx       context.Context // ends with Close
	cancel    context.CancelFunc
	apiFlags  []string
	apiServer *Process

	mu        sync.Mutex
	processes []*Process
	nodes     map[string]*Node

	watchPods    func() error
	installAgent func() error
}

// The attach-detach controller is left out: tests play the storage driver's part themselves.
const controllers = "deployment,replicaset,statefulset,daemonset,job,disruption,endpointslice," +
	"serviceaccount,root-ca-cert-publisher,nodelifecycle,taint-eviction-controller,podgc,garbagecollector," +
	"namespace,persistentvolume-binder,pv-protection,pvc-protection,clusterrole-aggregation,resourcequota,horizontalpodautoscaling," +
	"resourceclaim-controller"

// Start returns a control plane that is ready for use. The context bounds the start only.
func Start(ctx context.Context, options Options) (*Cluster, error) {
	dir, err := os.MkdirTemp("", "nodesteward-lab-")
	if err != nil {
		return nil, err
	}
	c := &Cluster{Dir: dir, nodes: map[string]*Node{}}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.watchPods = sync.OnceValue(c.startPodWatch)
	c.installAgent = sync.OnceValue(c.applyAgentRules)
	if err := c.start(ctx, options); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context, options Options) error {
	ip := cmp.Or(options.Address, LoopbackIP())
	api, err1 := FreeAddress(ip)
	etcd, err2 := FreeAddress(LoopbackIP())
	peer, err3 := FreeAddress(LoopbackIP())
	if err := errors.Join(err1, err2, err3); err != nil {
		return err
	}
	if err := c.writeCredentials(ip, api); err != nil {
		return err
	}
	if _, err := c.run(ctx, "etcd", "--data-dir="+c.path("etcd"), "--unsafe-no-fsync",
		"--listen-client-urls=http://"+etcd, "--advertise-client-urls=http://"+etcd,
		"--listen-peer-urls=http://"+peer, "--initial-advertise-peer-urls=http://"+peer,
		"--initial-cluster=default=http://"+peer); err != nil {
		return err
	}

	_, port, _ := net.SplitHostPort(api)
	c.apiFlags = []string{
		"--etcd-servers=http://" + etcd, "--bind-address=" + ip, "--advertise-address=" + ip, "--secure-port=" + port,
		"--tls-cert-file=" + c.path("tls.crt"), "--tls-private-key-file=" + c.path("tls.key"),
		"--token-auth-file=" + c.path("tokens.csv"), "--authorization-mode=Node,RBAC",
		"--service-account-key-file=" + c.path("sa.key"), "--service-account-signing-key-file=" + c.path("sa.key"),
		"--service-account-issuer=https://kubernetes.default.svc", "--service-cluster-ip-range=10.96.0.0/16",
		"--audit-policy-file=" + c.path("audit-policy.yaml"), "--audit-log-path=" + c.path("audit.log"),
		"--allow-privileged", "--enable-admission-plugins=OwnerReferencesPermissionEnforcement", "--profiling=false",
	}
	if net.ParseIP(ip).IsLoopback() {
		// Endpoints may not hold a loopback address.
		c.apiFlags = append(c.apiFlags, "--endpoint-reconciler-type=none")
	}
	c.apiFlags = append(c.apiFlags, options.APIServerFlags...)
	if err := c.StartAPIServer(ctx); err != nil {
		return err
	}

	common := []string{
		"--kubeconfig=" + c.Kubeconfig, "--leader-elect=false", "--secure-port=0",
		"--kube-api-qps=500", "--kube-api-burst=1000",
	}
	if !options.NoScheduler {
		if _, err := c.run(ctx, "kube-scheduler", common...); err != nil {
			return err
		}
	}
	manager, err := c.run(ctx, "kube-controller-manager", slices.Concat(common, []string{
		"--controllers=" + cmp.Or(options.Controllers, controllers), "--root-ca-file=" + c.path("tls.crt"),
		"--flex-volume-plugin-dir=" + c.path("flex"),
	}, options.ControllerFlags)...)
	if err != nil {
		return err
	}
	return manager.WaitUntil(ctx, "the controllers", func() error {
		_, err := c.Client.CoreV1().ServiceAccounts("default").Get(ctx, "default", metav1.GetOptions{})
		return err
	})
}

func (c *Cluster) writeCredentials(ip, api string) error {
	certificate, key, err := cert.GenerateSelfSignedCertKey(ip,
		[]net.IP{net.ParseIP("10.96.0.1")}, []string{"kubernetes", "kubernetes.default", "kubernetes.default.svc"})
	if err != nil {
		return err
	}
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	token := rand.Text()
	for name, content := range map[string]string{
		"tls.crt": string(certificate), "tls.key": string(key), "sa.key": string(signingKey),
		"tokens.csv": token + ",admin,admin,system:masters\n", "audit-policy.yaml": auditPolicy,
	} {
		if err := os.WriteFile(c.path(name), []byte(content), 0o600); err != nil {
			return err
		}
	}
	c.Config = &rest.Config{
		Host: "https://" + api, BearerToken: token, TLSClientConfig: rest.TLSClientConfig{CAData: certificate},
		QPS: -1, WarningHandler: rest.NoWarnings{},
	}
	protobuf := rest.CopyConfig(c.Config)
	protobuf.ContentType = runtime.ContentTypeProtobuf
	if c.Client, err = kubernetes.NewForConfig(protobuf); err != nil {
		return err
	}
	c.Kubeconfig = c.path("admin.kubeconfig")
	return c.WriteKubeconfig(c.Kubeconfig, token)
}

// WriteKubeconfig writes a kubeconfig that reaches this cluster with the token.
func (c *Cluster) WriteKubeconfig(path, token string) error {
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"lab": {Server: c.Config.Host, CertificateAuthorityData: c.Config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"lab": {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{"lab": {Cluster: "lab", AuthInfo: "lab"}},
		CurrentContext: "lab",
	}, path)
}

// StopAPIServer kills the API server. The rest goes on.
func (c *Cluster) StopAPIServer() { c.apiServer.Kill() }

// StartAPIServer starts the API server, at the same address each time, and waits until it is ready.
func (c *Cluster) StartAPIServer(ctx context.Context) (err error) {
	if c.apiServer, err = c.run(ctx, "kube-apiserver", c.apiFlags...); err != nil {
		return err
	}
	return c.apiServer.WaitUntil(ctx, "the API server", func() error {
		return c.Client.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
	})
}

// CreateNamespace creates a namespace that takes pods at once. It may exist already.
func (c *Cluster) CreateNamespace(ctx context.Context, name string) error {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
	if _, err := c.Client.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{}); ignoreExists(err) != nil {
		return err
	}
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}
	_, err := c.Client.CoreV1().ServiceAccounts(name).Create(ctx, account, metav1.CreateOptions{})
	return ignoreExists(err)
}

// Close ends every process of the cluster, agents included, and removes its files.
func (c *Cluster) Close() {
	c.cancel()
	c.mu.Lock()
	processes := slices.Clone(c.processes)
	c.mu.Unlock()
	for _, process := range slices.Backward(processes) {
		process.Kill()
	}
	_ = os.RemoveAll(c.Dir)
}

func (c *Cluster) run(ctx context.Context, name string, args ...string) (*Process, error) {
	path, err := parts.Find(ctx, name)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(path, args...)
	// Collecting garbage less often trades memory for the CPU that the tests need.
	cmd.Env = []string{"HOME=" + c.Dir, "GOGC=300"}
	return c.StartProcess(cmd, c.path(name+".log"))
}

// StartProcess starts a child that Close ends.
func (c *Cluster) StartProcess(cmd *exec.Cmd, log string) (*Process, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return nil, fmt.Errorf("start %s: the cluster is closed", filepath.Base(cmd.Path))
	}
	process, err := StartProcess(cmd, log)
	if err == nil {
		c.processes = append(c.processes, process)
	}
	return process, err
}

func (c *Cluster) path(name string) string { return filepath.Join(c.Dir, name) }

func ignoreExists(err error) error {
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// RandomSuffix returns five characters that make a name unique.
func RandomSuffix() string { return strings.ToLower(rand.Text()[:5]) }

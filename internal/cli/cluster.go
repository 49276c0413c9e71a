package cli

import (
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/nodesteward/nodesteward/internal/kube"
)

// Cluster is the pair of flags that say which cluster to reach.
type Cluster struct {
	Kubeconfig string
	Context    string
}

// AddFlags defines --kubeconfig and --context.
func (c *Cluster) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&c.Kubeconfig, "kubeconfig", "", "path of a kubeconfig file")
	flags.StringVar(&c.Context, "context", "", "kubeconfig context to use")
}

// Connect finds the cluster as kubectl does: the flag, $KUBECONFIG, ~/.kube/config, then the pod's own.
func (c *Cluster) Connect() (*kube.Client, error) {
	config, err := c.config()
	if err != nil {
		return nil, err
	}
	return kube.New(config)
}

// Contexts returns the names of all contexts of the kubeconfig, sorted.
func (c *Cluster) Contexts() ([]string, error) {
	config, err := c.rules().Load()
	if err != nil {
		return nil, Usagef("--kubeconfig: %w", err)
	}
	return slices.Sorted(maps.Keys(config.Contexts)), nil
}

func (c *Cluster) rules() *clientcmd.ClientConfigLoadingRules {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = c.Kubeconfig
	rules.MigrationRules = nil
	return rules
}

func (c *Cluster) config() (*rest.Config, error) {
	overrides := &clientcmd.ConfigOverrides{CurrentContext: c.Context}
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(c.rules(), overrides).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, Usagef("no cluster is configured: pass --kubeconfig, such as --kubeconfig ~/.kube/config")
	}
	if err != nil {
		return nil, Usagef("--kubeconfig or --context: %w", err)
	}
	return withClientDefaults(config), nil
}

// OwnConfig uses --kubeconfig, or else the in-cluster config. It is for servers, which must never
// pick up a person's $KUBECONFIG or ~/.kube/config.
func (c *Cluster) OwnConfig() (*rest.Config, error) {
	if c.Kubeconfig != "" {
		return c.config()
	}
	config, err := rest.InClusterConfig()
	if err != nil {
		return nil, Usagef("--kubeconfig is needed outside a pod, such as --kubeconfig ./kubeconfig (%w)", err)
	}
	return withClientDefaults(config), nil
}

func withClientDefaults(config *rest.Config) *rest.Config {
	config.ContentType = runtime.ContentTypeProtobuf
	config.AcceptContentTypes = fmt.Sprintf("%s,%s", runtime.ContentTypeProtobuf, runtime.ContentTypeJSON)
	// At the default of 5 requests a second, a drain would spend a spot notice in the client's rate limiter.
	// Callers limit their own concurrency, and API Priority and Fairness protects the server.
	config.QPS = -1
	return config
}

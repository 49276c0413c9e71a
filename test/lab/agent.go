package lab

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/nodesteward/nodesteward/internal/departure"
)

// AgentOptions adjusts an agent. The zero value is the usual one.
type AgentOptions struct {
	// Flags and Env come after the lab's own, so they win.
	Flags, Env []string
	// Namespace is where the agent keeps Leases. The default is AgentNamespace.
	Namespace string
	// Bus is the address of a private D-Bus, and AWS the URL of a stand-in. Both lead nowhere by default.
	Bus, AWS string
	// Binary is the path of another build to run than the lab's own.
	Binary string
}

// Agent is `nodesteward run` on a simulated machine. Its Logs span restarts.
type Agent struct {
	*Process
	Node *Node
	// Address is the host and port that it listens on.
	Address string
	// Options are used again by each Start, and may be changed before one.
	Options AgentOptions

	home string
}

// NewAgent prepares an agent for the node, and does not start it.
func (n *Node) NewAgent(options AgentOptions) (*Agent, error) {
	address, err := FreeAddress(n.IP)
	if err != nil {
		return nil, err
	}
	home, err := os.MkdirTemp(n.cluster.Dir, "agent-")
	if err != nil {
		return nil, err
	}
	return &Agent{Node: n, Address: address, Options: options, home: home}, nil
}

// StartAgent starts an agent and waits until it is live. It may not be ready yet.
func (n *Node) StartAgent(ctx context.Context, options AgentOptions) (*Agent, error) {
	agent, err := n.NewAgent(options)
	if err != nil {
		return nil, err
	}
	return agent, agent.Start(ctx)
}

// Start is Authorize and Launch, and waits until /healthz answers.
func (a *Agent) Start(ctx context.Context) error {
	if err := a.Authorize(ctx); err != nil {
		return err
	}
	if err := a.Launch(); err != nil {
		return err
	}
	return a.WaitUntil(ctx, "the agent to be live", func() error { return a.Expect(ctx, "/healthz", http.StatusOK) })
}

// Authorize gives the agent a new token, as a new pod would get.
func (a *Agent) Authorize(ctx context.Context) error {
	token, err := a.Node.AgentToken(ctx, a.namespace())
	if err != nil {
		return fmt.Errorf("issue the agent's token: %w", err)
	}
	return a.Node.cluster.WriteKubeconfig(a.Kubeconfig(), token)
}

// Launch starts the process with the token that it has, and waits for nothing.
func (a *Agent) Launch() error {
	cmd, err := Command(a.home, append([]string{
		"run", "--node-name=" + a.Node.Name, "--kubeconfig=" + a.Kubeconfig(), "--namespace=" + a.namespace(),
		"--listen=" + a.Address, "--imds-endpoint=" + a.Node.IMDS.URL, "--cgroup-root=", "--log-format=json",
	}, a.Options.Flags...)...)
	if err != nil {
		return err
	}
	cmd.Path = cmp.Or(a.Options.Binary, cmd.Path)
	cmd.Env = append(cmd.Env, "AWS_EC2_METADATA_SERVICE_ENDPOINT="+a.Node.IMDS.URL)
	if a.Options.AWS != "" {
		cmd.Env = append(cmd.Env, "AWS_ENDPOINT_URL="+a.Options.AWS, "AWS_ENDPOINT_URL_STS="+a.Options.AWS)
	}
	if a.Options.Bus != "" {
		cmd.Env = append(cmd.Env, "DBUS_SYSTEM_BUS_ADDRESS="+a.Options.Bus)
	}
	cmd.Env = append(cmd.Env, a.Options.Env...)
	process, err := a.Node.cluster.StartProcess(cmd, filepath.Join(a.home, "agent.log"))
	if err == nil {
		a.Process = process
		a.Node.OnPowerOff(process.Kill)
	}
	return err
}

// Restart is kill -9, then Start.
func (a *Agent) Restart(ctx context.Context) error {
	a.Kill()
	return a.Start(ctx)
}

// WaitReady waits until /readyz is 200.
func (a *Agent) WaitReady(ctx context.Context) error {
	return a.WaitUntil(ctx, "the agent to be ready", func() error { return a.Expect(ctx, "/readyz", http.StatusOK) })
}

// WaitReported is WaitReady, and waits until the agent's report is on its Node, where the webhook looks for it.
func (a *Agent) WaitReported(ctx context.Context) error {
	return a.WaitUntil(ctx, "the agent's report", func() error {
		n, err := a.Node.Get(ctx)
		if err != nil {
			return err
		}
		return errors.Join(Want(n.Annotations[departure.ReportAnnotation] != "", "there is none"), a.Expect(ctx, "/readyz", http.StatusOK))
	})
}

// Kubeconfig returns the path of the agent's kubeconfig.
func (a *Agent) Kubeconfig() string { return filepath.Join(a.home, "kubeconfig") }

func (a *Agent) namespace() string { return cmp.Or(a.Options.Namespace, AgentNamespace) }

// Get fetches one of the agent's routes.
func (a *Agent) Get(ctx context.Context, path string) (code int, body string, err error) {
	return Get(ctx, "http://"+a.Address+path)
}

// Expect is nil if the route answers with the status code.
func (a *Agent) Expect(ctx context.Context, path string, want int) error {
	code, body, err := a.Get(ctx, path)
	if err != nil {
		return err
	}
	return Want(code == want, "%s is %d, not %d: %s", path, code, want, body)
}

// Status decodes /v1/status into the value.
func (a *Agent) Status(ctx context.Context, into any) error {
	code, body, err := a.Get(ctx, "/v1/status")
	if err != nil {
		return err
	}
	if code != http.StatusOK {
		return fmt.Errorf("/v1/status is %d: %s", code, body)
	}
	return json.Unmarshal([]byte(body), into)
}

// Metric is Scrape of the agent's /metrics.
func (a *Agent) Metric(ctx context.Context, name string, labels ...string) (float64, error) {
	return Scrape(ctx, "http://"+a.Address+"/metrics", name, labels...)
}

// Scrape sums the series of a metric that have all the labels, each written as "key=value".
// A histogram gives its count. No such series is an error, not a zero.
func Scrape(ctx context.Context, url, name string, labels ...string) (float64, error) {
	_, body, err := Get(ctx, url)
	if err != nil {
		return 0, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(body))
	if err != nil {
		return 0, err
	}
	sum, found := 0.0, false
	for _, series := range families[name].GetMetric() {
		if hasLabels(series, labels) {
			sum += series.GetCounter().GetValue() + series.GetGauge().GetValue() + float64(series.GetHistogram().GetSampleCount())
			found = true
		}
	}
	return sum, Want(found, "there is no series %s%v", name, labels)
}

func hasLabels(series *dto.Metric, labels []string) bool {
	for _, label := range labels {
		if !slices.ContainsFunc(series.GetLabel(), func(pair *dto.LabelPair) bool { return pair.GetName()+"="+pair.GetValue() == label }) {
			return false
		}
	}
	return true
}

// Get fetches a URL on a connection of its own, past any proxy.
func Get(ctx context.Context, url string) (code int, body string, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return 0, "", err
	}
	client := http.Client{Timeout: 30 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return response.StatusCode, string(text), err
}

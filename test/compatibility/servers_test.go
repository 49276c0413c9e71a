package compatibility_test

import (
	"crypto/tls"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"k8s.io/client-go/util/cert"

	"github.com/nodesteward/nodesteward/test/lab"
)

// Both servers answer without an API server, so this one refuses connections.
const kubeconfig = `
clusters: [{name: none, cluster: {server: "http://127.0.0.1:1"}}]
contexts: [{name: none, context: {cluster: none}}]
current-context: none
`

var metricRow = regexp.MustCompile("(?m)^\\| `(nodesteward_\\w+)` \\|(.*?)\\|")

// agentMetrics reads the manual, which another test holds to the agent's registry.
// A scrape would miss the metrics that exist only during a drain or for some containers.
func agentMetrics(t *testing.T) (l list) {
	for _, row := range metricRow.FindAllStringSubmatch(readFile(t, "../../docs/metrics.md"), -1) {
		l.add("metric %s", row[1])
		for _, label := range strings.Fields(strings.ReplaceAll(row[2], ",", " ")) {
			l.add("metric %s label %s", row[1], label)
		}
	}
	return l
}

// served runs the agent and the webhook. It lists which port serves which of the paths, and the webhook's metrics.
func served(t *testing.T, paths []string) (l list) {
	certificate, key, err := cert.GenerateSelfSignedCertKey("localhost", nil, nil)
	must(t, err)
	home := t.TempDir()
	must(t, os.CopyFS(home, fstest.MapFS{"kubeconfig": {Data: []byte(kubeconfig)}, "crt": {Data: certificate}, "key": {Data: key}}))
	agent, reviews, probes := freeAddress(t), freeAddress(t), freeAddress(t)
	start(t, home, agent, "run", "--listen="+agent, "--node-name=a", "--imds-endpoint=none",
		"--cgroup-root=", "--kubelet-unit=", "--on-shutdown=ignore")
	start(t, home, probes, "webhook", "--listen="+reviews, "--metrics-listen="+probes, "--tls-cert-file=crt", "--tls-key-file=key")

	for port, url := range map[string]string{"agent": "http://" + agent, "webhook": "https://" + reviews, "webhook-metrics": "http://" + probes} {
		for _, path := range paths {
			for _, method := range allowedMethods(t, url+path) {
				l.add("route %s %s %s", port, method, path)
			}
		}
	}
	return append(l, webhookMetrics(t, "http://"+probes+"/metrics")...)
}

func freeAddress(t *testing.T) string {
	address, err := lab.FreeAddress(lab.LoopbackIP())
	must(t, err)
	return address
}

// start runs a command of the binary until the test ends, and waits until the address answers.
func start(t *testing.T, home, address string, args ...string) {
	cmd, err := lab.Command(home, append(args, "--kubeconfig=kubeconfig")...)
	must(t, err)
	process, err := lab.StartProcess(cmd, filepath.Join(home, args[0]+".log"))
	must(t, err)
	t.Cleanup(process.Kill)
	must(t, process.WaitUntil(t.Context(), args[0]+" to listen", func() error {
		_, _, err := lab.Get(t.Context(), "http://"+address)
		return err
	}))
}

// allowedMethods asks with a method that no route has, because the refusal names those that it does have.
func allowedMethods(t *testing.T, url string) []string {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodOptions, url, nil)
	must(t, err)
	transport := http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}
	response, err := transport.RoundTrip(request)
	must(t, err)
	defer response.Body.Close()
	return strings.Fields(strings.ReplaceAll(response.Header.Get("Allow"), ",", " "))
}

func webhookMetrics(t *testing.T, url string) (l list) {
	var text string
	// This metric appears only once a background task has started.
	lab.Eventually(t, "the released metric nodesteward_webhook_sync_errors_total", func() (err error) {
		if _, text, err = lab.Get(t.Context(), url); err != nil {
			return err
		}
		return lab.Want(strings.Contains(text, "nodesteward_webhook_sync_errors_total"), "the webhook does not serve it")
	})
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(text))
	must(t, err)
	for name, family := range families {
		if strings.HasPrefix(name, "nodesteward_") {
			l.add("metric %s", name)
			for _, label := range family.GetMetric()[0].GetLabel() {
				l.add("metric %s label %s", name, label.GetName())
			}
		}
	}
	return l
}

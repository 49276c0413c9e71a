//go:build integration

package integration

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	promapi "github.com/prometheus/client_golang/api"
	promv1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/fleet"
	"github.com/nodesteward/nodesteward/internal/lifespan"
	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/dbusfake"
	"github.com/nodesteward/nodesteward/test/lab/hostfake"
	"github.com/nodesteward/nodesteward/test/lab/parts"
)

const dashboardFiles = "../../deploy/chart/files/"

// dashboardPrometheus is a real Prometheus that scrapes as the chart's PodMonitors do, with the shipped rules.
type dashboardPrometheus struct {
	ctx context.Context
	api promv1.API
}

func startDashboardPrometheus(s *scene, webhook, expander string, agents ...*lab.Agent) dashboardPrometheus {
	t, dir := s.t, s.t.TempDir()
	program, err := parts.Find(s.ctx, "prometheus")
	must(t, err)
	rules, err := filepath.Abs(dashboardFiles + "alerts.yaml")
	must(t, err)
	config := fmt.Sprintf("global: {scrape_interval: 1s, evaluation_interval: 1s}\nrule_files: [%q]\n"+
		"scrape_configs:\n- {job_name: monitoring/nodesteward-webhook, static_configs: [{targets: [%q]}]}\n"+
		"- {job_name: monitoring/nodesteward-expander, static_configs: [{targets: [%q]}]}\n"+
		"- job_name: monitoring/nodesteward-agent\n  honor_labels: true\n  static_configs:\n", rules, webhook, expander)
	for _, agent := range agents {
		config += fmt.Sprintf("  - {targets: [%q], labels: {node: %s, namespace: nodesteward, pod: agent, container: agent}}\n", agent.Address, agent.Node.Name)
	}
	must(t, os.WriteFile(dir+"/config.yaml", []byte(config), 0o600))
	address, err := lab.FreeAddress(lab.LoopbackIP())
	must(t, err)
	process, err := s.StartProcess(exec.Command(program, "--config.file="+dir+"/config.yaml", "--storage.tsdb.path="+dir+"/data", "--web.listen-address="+address), dir+"/log")
	must(t, err)
	t.Cleanup(process.Kill)

	client, err := promapi.NewClient(promapi.Config{Address: "http://" + address})
	must(t, err)
	p := dashboardPrometheus{s.ctx, promv1.NewAPI(client)}
	must(t, process.WaitUntil(s.ctx, "a scrape of every target", func() error { return p.gives(fmt.Sprintf("sum(up) == %d", len(agents)+2), nil) }))
	return p
}

// gives is nil if the query has results, all of them numbers, and with about these values for series with these label values.
func (p dashboardPrometheus) gives(query string, want map[string]float64) error {
	value, _, _, err := p.api.Query(p.ctx, query, time.Time{})
	if err != nil {
		return err
	}
	vector, _ := value.(model.Vector)
	if len(vector) == 0 || slices.ContainsFunc(vector, func(s *model.Sample) bool { return math.IsNaN(float64(s.Value)) }) {
		return fmt.Errorf("%s gives %q", query, value)
	}
	for label, figure := range want {
		if !slices.ContainsFunc(vector, func(s *model.Sample) bool {
			return strings.Contains(s.Metric.String(), label) && math.Abs(float64(s.Value)-figure) < 0.08
		}) {
			return fmt.Errorf("want %v for %s, but %s gives %s", figure, label, query, value)
		}
	}
	return nil
}

type dashboardPanel struct {
	Title   string
	Targets []struct{ Expr string }
}

// dashboardPanels returns the panels, with the variables that Grafana would fill in.
func dashboardPanels(t *testing.T) []dashboardPanel {
	text, err := os.ReadFile(dashboardFiles + "dashboard.json")
	must(t, err)
	filled := strings.NewReplacer("$__rate_interval", "1m", "$__range", "10m", "$namespace", ".*", "${pod:raw}", "").Replace(string(text))
	var dashboard struct{ Panels []dashboardPanel }
	must(t, json.Unmarshal([]byte(filled), &dashboard))
	return dashboard.Panels
}

// dashboardMachine adds a node with one pod of the Deployment "api", whose cgroup and threads are files. The function runs it for a time.
func dashboardMachine(s *scene, name, instanceType string, load hostfake.Load, flags ...string) (*lab.Agent, func(time.Duration)) {
	node := s.node(name, lab.NodeLabel(corev1.LabelInstanceTypeStable, instanceType))
	identity := node.IMDS.Identity()
	identity.InstanceType = instanceType
	node.IMDS.SetIdentity(identity)
	s.deployment("api-"+name, 1, lab.OnNode(node))
	pod := node.Run("api-" + name).Pod

	host, podPath := hostfake.New(s.t, hostfake.V2), "kubepods/burstable/pod"+string(pod.UID)
	host.Cgroup(podPath, 0)
	container := host.Cgroup(podPath+"/"+strings.TrimPrefix(lab.ContainerID(pod, "app"), "containerd://"), 1)
	container.Start(time.Now().Add(-time.Hour), hostfake.JVM(2)...)
	agent := s.agent(node, append(flags, "--cgroup-root="+host.CgroupRoot, "--proc-root="+host.ProcRoot, "--sample-interval=1s")...)
	return agent, func(d time.Duration) { container.Run(d, load) }
}

// dashboardRebootable starts an agent that accepts a request to reboot.
func dashboardRebootable(s *scene, node *lab.Node, flags ...string) *lab.Agent {
	agent := s.agentWith(node, lab.AgentOptions{Bus: dbusfake.ForTest(s.t).Address, Flags: flags})
	s.waitReported(node)
	return agent
}

// startDashboardWebhook returns the metrics address of a webhook that has no rights, so its upkeep fails.
func startDashboardWebhook(s *scene) string {
	t, dir, ip := s.t, s.t.TempDir(), lab.LoopbackIP()
	certificate, key, err := cert.GenerateSelfSignedCertKey(ip, nil, nil)
	must(t, errors.Join(err, os.WriteFile(dir+"/tls.crt", certificate, 0o600), os.WriteFile(dir+"/tls.key", key, 0o600)))
	address, err := lab.FreeAddress(ip)
	must(t, err)
	cmd, err := lab.Command(dir, "webhook", "--kubeconfig="+webhookKubeconfig(s, s.namespace, "default"), "--sync-interval=1s",
		"--tls-cert-file=tls.crt", "--tls-key-file=tls.key", "--listen="+lab.LoopbackIP()+":0", "--metrics-listen="+address)
	must(t, err)
	process, err := s.StartProcess(cmd, dir+"/log")
	must(t, err)
	t.Cleanup(process.Kill)
	return address
}

func TestDashboardAndAlertsOnRealPrometheus(t *testing.T) {
	s := newScene(t)
	collecting, runCollecting := dashboardMachine(s, "collecting", "m6i.large", hostfake.Load{Active: 1, Throttled: 0.9, GC: 0.6})
	starved, runStarved := dashboardMachine(s, "starved", "t3.large", hostfake.Load{Active: 0.2, Waiting: 0.6})
	closedWindow := time.Now().UTC().AddDate(0, 0, 3).Format("Mon") + " 09:00-10:00 UTC"
	busy, runBusy := dashboardMachine(s, "busy", "c7g.large", hostfake.Load{Active: 1, Throttled: 0.4, GC: 0.1},
		"--on-rebalance=drain", "--rebalance-min-age=0s", "--window="+closedWindow)
	leaving, left := s.node("leaving"), s.node("left")
	s.pod("slow", lab.OnNode(leaving), lab.Grace(time.Hour), lab.ExitAfter(time.Hour))
	s.pod("held", lab.OnNode(left), lab.Label(lifespan.DefaultRequestLabel, "1"))
	s.budget("held", 1)
	s.service("web", 1, leaving)

	// The node "paused" has had its start-up taint lifted, and "gated" keeps it.
	protected, paused, gated := s.node("protected"), s.node("paused", withStartupTaint), s.node("gated", withStartupTaint)
	s.pod("job", lab.OnNode(protected), lab.Annotation(departure.DoNotDisruptAnnotation, "true"))
	sentinel := filepath.Join(t.TempDir(), "reboot-required")
	agents := []*lab.Agent{
		collecting, starved, busy, s.agent(leaving, "--asg-deadline=30m"), s.agent(left),
		dashboardRebootable(s, protected, "--drain-timeout=15s"), dashboardRebootable(s, paused),
		dashboardRebootable(s, gated, append(startupFlags(s, "absent"), "--startup-timeout=1s", "--reboot-sentinel="+sentinel)...),
	}
	expander := strings.TrimPrefix(newExpanderRig(s).probes, "http://")
	p := startDashboardPrometheus(s, startDashboardWebhook(s), expander, agents...)

	busy.Node.IMDS.SetRebalance(time.Now())
	leaving.IMDS.SetTargetState("Terminated")
	left.IMDS.SetSpot("terminate", time.Now().Add(30*time.Second))
	s.pause()
	s.expect(0, []string{"roll", protected.Name, paused.Name, "--reboot", "--yes", "--wait=false"})

	figures := map[string]map[string]float64{
		"Agents":                             {"": 8},
		"Failing agents":                     {"": 1},
		"Leaving now":                        {"": 3},
		"Pods overridden":                    {"": 1},
		"Promises broken":                    {"": 1},
		"Outcomes":                           {`cause="spot", outcome="drained"`: 1},
		"Pods left":                          {leaving.Name: 1},
		"Throttled periods by workload":      {`"api-collecting"`: 0.9, `"api-busy"`: 0.4},
		"GC share of CPU by workload":        {`"api-collecting"`: 0.6, `"api-busy"`: 0.1},
		"Throttled periods by instance type": {"m6i.large": 0.9, "c7g.large": 0.4},
		"GC share of CPU by instance type":   {"m6i.large": 0.6, "c7g.large": 0.1},
		"Containers by verdict":              {"gc-dominated": 1, "throttled": 1, "starved": 1},
		"Starved workloads":                  {`"api-starved"`: 0.75},
		"Surges":                             {"replaced": 1},
		"Drains that wait":                   {"window": 1, "pause": 1},
		"Nodes in a roll":                    {`action="reboot", reason="pause"`: 1},
		"Held by the pause":                  {"": 1},
		"Nodes that wait to take pods":       {"/absent": 1},
	}
	panels := dashboardPanels(t)
	for title := range figures {
		if !slices.ContainsFunc(panels, func(panel dashboardPanel) bool { return panel.Title == title }) {
			t.Fatalf("the dashboard has no panel %q", title)
		}
	}
	// The containers account for all the time that has passed. Otherwise slow queries would make them look idle.
	accounted := time.Now()
	runContainers := func() {
		time.Sleep(time.Until(accounted.Add(time.Second)))
		elapsed := time.Since(accounted).Truncate(time.Second)
		accounted = accounted.Add(elapsed)
		runCollecting(elapsed)
		runStarved(elapsed)
		runBusy(elapsed)
	}
	s.eventually("every panel and alert to show what happens", func() error {
		runContainers()
		var errs []error
		for _, panel := range panels {
			for _, target := range panel.Targets {
				errs = append(errs, p.gives(target.Expr, figures[panel.Title]))
			}
		}
		// An alert with a `for` is still pending, which shows as well that its query matches.
		return errors.Join(append(errs, p.gives("count by (alertname) (ALERTS)", map[string]float64{
			"PodsOverridden": 1, "PromiseBroken": 1, "DrainStuck": 1, "GCDominated": 1, "ThrottledWhileActive": 1, "WebhookErrors": 1,
			"CPUStarved": 1, "RollFailed": 1, "Paused": 1, "StartupStuck": 1,
		}))...)
	})

	// A halt shows only once the pause is over.
	s.resume()
	group := fleet.GroupOf(s.getNode(gated), "")
	halt := fmt.Sprintf(`{"version":1,"node":"failed","at":"2100-01-01T00:00:00Z","groupLabel":%q,"group":%q}`, group.Label, group.Name)
	_, err := s.Client.CoordinationV1().Leases(s.namespace).Create(s.ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		Name: "halt-group-0", Labels: map[string]string{"nodesteward.dev/fleet": "group-halt"},
		Annotations: map[string]string{"nodesteward.dev/halt": halt},
	}}, metav1.CreateOptions{})
	must(t, errors.Join(err, os.WriteFile(sentinel, nil, 0o600)))

	// promtool's tests make up their series, so a misspelt name would pass them.
	rules, err := os.ReadFile(dashboardFiles + "alerts.yaml")
	must(t, err)
	for _, series := range regexp.MustCompile(`nodesteward_\w+(\{[^}]*\})?`).FindAllString(string(rules), -1) {
		s.eventually("something to export what an alert reads", func() error {
			err := p.gives("last_over_time("+series+"[1h])", nil)
			if err != nil {
				runContainers()
			}
			return err
		})
	}
}

//go:build integration

package integration

import (
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/imdsfake"
)

// metadataWaitUnready waits until /readyz fails with all the words.
func metadataWaitUnready(s *scene, agent *lab.Agent, words ...string) {
	s.t.Helper()
	s.eventually("/readyz to name the cause", func() error {
		code, body, err := agent.Get(s.ctx, "/readyz")
		return lab.Want(code == http.StatusServiceUnavailable && containsAll(body, words...), "want %q, got %d %q: %v", words, code, body, err)
	})
}

func TestMetadataFromAWSsOwnMock(t *testing.T) {
	s := newScene(t)
	node := s.node("a", func(n *corev1.Node) { n.Spec.ProviderID = "aws:///us-east-1a/i-1234567890abcdef0" })
	s.pod("app")
	mock, err := lab.MetadataMock()
	must(t, err)
	address, err := lab.FreeAddress("127.0.0.1")
	must(t, err)
	host, port, _ := net.SplitHostPort(address)

	deadline := time.Now().Add(2 * time.Minute).UTC().Truncate(time.Second)
	// Without --hostname the mock listens on every interface.
	cmd := exec.Command(mock, "spot", "--hostname", host, "--port", port, "--imdsv2",
		"--mock-delay-sec", "5", "--time", deadline.Format(time.RFC3339))
	home := t.TempDir()
	// The mock keeps its tokens in a map without a lock.
	cmd.Env = []string{"HOME=" + home, "GOMAXPROCS=1"}
	process, err := lab.StartProcess(cmd, filepath.Join(home, "mock.log"))
	must(t, err)
	t.Cleanup(process.Kill)
	endpoint := "http://" + address
	agent := s.agentWith(node, lab.AgentOptions{
		Flags: []string{"--imds-endpoint=" + endpoint},
		Env:   []string{"AWS_EC2_METADATA_SERVICE_ENDPOINT=" + endpoint},
	})

	record := s.waitFinished(node)
	if record.Cause != departure.Spot || !record.Deadline.Equal(deadline) {
		t.Errorf("got %+v, want the mock's deadline of %v", record, deadline)
	}
	spotSignalledInTime(t, s.waitSignalled(node, "app"), deadline)
	must(t, agent.WaitReady(s.ctx))
}

func TestMetadataRevokedTokenIsReplaced(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.agent(node)

	node.IMDS.RevokeTokens()
	spotNotice(node, 2*time.Minute)
	s.waitNode(node, "the mark", spotMarked)
}

func TestMetadataFaultsAreShownAndOutlived(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	agent := s.agent(node)

	for _, c := range []struct {
		fault imdsfake.Fault
		words string
	}{
		{imdsfake.Status(http.StatusServiceUnavailable), "503"},
		{imdsfake.Status(http.StatusForbidden), "403"},
		{imdsfake.Hang(), "does not answer"},
		{imdsfake.Garbage(), "malformed"},
		{imdsfake.Endless(), "KiB"},
	} {
		node.IMDS.Fail(imdsfake.SpotPath, c.fault)
		metadataWaitUnready(s, agent, "imds", c.words)
		s.waitMetric(agent, 0, "source_up", "source=spot")
		must(t, agent.Expect(s.ctx, "/healthz", http.StatusOK))
		must(t, agent.Expect(s.ctx, "/lb-health", http.StatusOK))
		node.IMDS.Heal()
		must(t, agent.WaitReady(s.ctx))
		s.waitMetric(agent, 1, "source_up", "source=spot")
	}
	failures, err := agent.Metric(s.ctx, "nodesteward_source_errors_total", "source=spot")
	must(t, err)
	if logs := agent.Logs(); failures < 5 || strings.Count(logs, "\n") > 50 || strings.Contains(logs, "\x1b") {
		t.Errorf("want every fault counted, and a short log without the server's escape codes; counted %v", failures)
	}

	spotNotice(node, 2*time.Minute)
	s.waitNode(node, "the mark", spotMarked)
}

func TestMetadataOneBrokenItemHidesNoOther(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	for _, path := range []string{imdsfake.RebalancePath, imdsfake.MaintenancePath, imdsfake.TargetStatePath} {
		node.IMDS.Fail(path, imdsfake.Hang())
	}
	s.agentWith(node, lab.AgentOptions{})
	spotNotice(node, 2*time.Minute)
	s.waitNode(node, "the mark", spotMarked)
}

func TestMetadataOutageCancelsNothing(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	node.IMDS.SetMaintenance(imdsfake.Event{Code: "instance-reboot", NotBefore: time.Now().Add(10 * time.Minute)})
	agent := s.agent(node)
	s.waitNode(node, "the mark", spotMarked)

	node.IMDS.Fail(imdsfake.AnyPath, imdsfake.Status(http.StatusServiceUnavailable))
	s.waitMetric(agent, 0, "source_up", "source=maintenance")
	must(t, agent.Restart(s.ctx))
	metadataWaitUnready(s, agent, "imds")
	s.consistently(3*time.Second, "the marks to stay", func() error { return lab.Want(spotMarked(s.getNode(node)), "they are gone") })

	node.IMDS.SetMaintenance()
	node.IMDS.Heal()
	s.waitNode(node, "a true cancellation to undo the drain", spotUnmarked)
}

func TestMetadataHopLimitIsNamed(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	node.IMDS.ExceedHopLimit()
	agent := s.agentWith(node, lab.AgentOptions{})

	metadataWaitUnready(s, agent, "hop limit")
	s.waitMetric(agent, 0, "check_ok", "check=imds")
	s.waitNode(node, "the report on the Node", func(n *corev1.Node) bool {
		return strings.Contains(n.Annotations[departure.ReportAnnotation], "hop limit")
	})
	s.waitNode(node, "the lifespan taint, which needs no metadata", func(n *corev1.Node) bool {
		return slices.ContainsFunc(n.Spec.Taints, func(t corev1.Taint) bool { return strings.HasSuffix(t.Key, "/lifespan-remaining") })
	})
	if lines := strings.Count(agent.Logs(), "hop limit"); lines != 1 {
		t.Errorf("%d log lines name the hop limit, want 1", lines)
	}

	node.IMDS.Heal()
	must(t, agent.WaitReady(s.ctx))
}

func TestMetadataNodeIsFoundByItsNameAlone(t *testing.T) {
	s := newScene(t)
	hostname := lab.NodeLabel(corev1.LabelHostname, "ip-10-0-0-1")
	own, twin := s.node("own", hostname), s.node("twin", hostname)
	own.IMDS.Set("/latest/meta-data/local-hostname", twin.Name)
	own.IMDS.Set("/latest/meta-data/hostname", twin.Name)
	s.agent(own)

	spotNotice(own, 2*time.Minute)
	s.waitFinished(own)
	for _, request := range s.requests(own) {
		must(t, lab.Want(request.Name != twin.Name, "the agent called %v", request))
	}
}

func TestMetadataOfAnotherInstanceIsRefused(t *testing.T) {
	s := newScene(t)
	const other = "i-0fedcba9876543210"
	node := s.node("a", func(n *corev1.Node) { n.Spec.ProviderID = "aws:///eu-west-1b/" + other })
	s.pod("app")
	spotNotice(node, 2*time.Minute)
	agent := s.agentWith(node, lab.AgentOptions{})

	metadataWaitUnready(s, agent, "identity", other, node.InstanceID)
	s.waitEvent(node, other)
	s.consistently(3*time.Second, "the node to stay in service", func() error {
		return lab.Want(spotUnmarked(s.getNode(node)) && node.Run("app").Serving(), "it is being drained")
	})
}

func TestMetadataNoneIsNeverCalled(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.agent(node, "--imds-endpoint=none")
	s.waitNode(node, "the start-up report", func(n *corev1.Node) bool { return n.Annotations[departure.ReportAnnotation] != "" })
	// The lab's AWS_EC2_METADATA_SERVICE_ENDPOINT still points here.
	if got := node.IMDS.Requests(imdsfake.AnyPath); got != 0 {
		t.Errorf("the metadata service had %d requests", got)
	}
}

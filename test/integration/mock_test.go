//go:build integration

package integration

import (
	"errors"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/test/lab"
)

const (
	mockInstance = "i-1234567890abcdef0"
	// mockInside is set for the copy of this test that runs in its own namespaces.
	mockInside = "NODESTEWARD_TEST_ISOLATED"
)

// AWS's ec2-metadata-mock checks the agent against someone else's reading of the metadata formats.
// By default it listens on every interface, so the test runs where there is only loopback.
func TestMockOfAWSDrivesTheAgent(t *testing.T) {
	t.Parallel()
	program, err := lab.MetadataMock()
	must(t, err)
	if os.Getenv(mockInside) == "" {
		mockRunIsolated(t)
		return
	}
	must(t, mockLoopbackUp())

	t.Run("spot", func(t *testing.T) {
		s := newScene(t)
		// The mock's rebalance comes at once. It works both times out anew for each request.
		node, agent := mockStart(s, program, "spot", "--mock-delay-sec=8")
		s.waitExited(node, "web")
		s.waitNodeDeleted(node)
		s.waitMetric(agent, 1, "notices_total", "source=spot")
		s.waitMetric(agent, 1, "notices_total", "source=rebalance")
		s.waitMetric(agent, 1, "departures_total", "cause=spot", "outcome=drained")
	})
	t.Run("events", func(t *testing.T) {
		s := newScene(t)
		notBefore := time.Now().Add(30 * time.Minute).UTC().Truncate(time.Second)
		node, _ := mockStart(s, program, "events", "--code=instance-reboot", "--not-before="+notBefore.Format(time.RFC3339))
		s.waitExited(node, "web")
		if r := s.waitFinished(node); r.Cause != departure.Maintenance || !r.Deadline.Equal(notBefore) || !node.KubeletRunning() {
			t.Errorf("the record is %+v", r)
		}
	})
	t.Run("asglifecycle", func(t *testing.T) {
		s := newScene(t)
		node, _ := mockStart(s, program, "asglifecycle", "--asg-termination-delay-sec=5")
		s.waitExited(node, "web")
		if r := s.waitFinished(node); r.Cause != departure.ASG || r.Progress.Outcome != departure.Drained {
			t.Errorf("the record is %+v", r)
		}
	})
}

// mockStart starts a node with a pod "web", the mock with tokens required, and an agent that reads it.
func mockStart(s *scene, program string, args ...string) (*lab.Node, *lab.Agent) {
	s.t.Helper()
	node := s.node("a", func(n *corev1.Node) { n.Spec.ProviderID = "aws:///us-east-1a/" + mockInstance })
	s.pod("web")
	address, err := lab.FreeAddress(node.IP)
	must(s.t, err)
	host, port, _ := net.SplitHostPort(address)

	cmd := exec.Command(program, append(args, "--hostname="+host, "--port="+port, "--imdsv2", "--mock-ip-count=-1")...)
	cmd.Dir = s.t.TempDir()
	cmd.Env = []string{"HOME=" + cmd.Dir}
	mock, err := lab.StartProcess(cmd, filepath.Join(cmd.Dir, "log"))
	must(s.t, err)
	s.t.Cleanup(mock.Kill)
	must(s.t, mock.WaitUntil(s.ctx, "the mock to ask for a token", func() error {
		code, _, err := lab.Get(s.ctx, "http://"+address+"/latest/meta-data/instance-id")
		return errors.Join(err, lab.Want(code == http.StatusUnauthorized, "it answers %d", code))
	}))
	return node, s.agentWith(node, lab.AgentOptions{Bus: teardownBus(s, node).Address, Flags: []string{"--imds-endpoint=http://" + address}})
}

func mockRunIsolated(t *testing.T) {
	t.Helper()
	privateSlots <- struct{}{}
	defer func() { <-privateSlots }()
	_, err := lab.Binary()
	must(t, err)

	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), mockInside+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS}
	if os.Geteuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	child, err := lab.StartProcess(cmd, filepath.Join(t.TempDir(), "log"))
	must(t, mockNeedsNamespaces(err))
	if child.ExitCode() != 0 {
		t.Fatal(child.Logs())
	}
}

func mockLoopbackUp() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	link, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	link.SetUint16(unix.IFF_UP)
	return mockNeedsNamespaces(unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, link))
}

func mockNeedsNamespaces(err error) error {
	return lab.Want(err == nil, "%w; this test needs root or user namespaces (on Ubuntu: sysctl kernel.apparmor_restrict_unprivileged_userns=0)", err)
}

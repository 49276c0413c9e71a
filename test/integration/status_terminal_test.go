//go:build integration

package integration

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
	"unicode/utf8"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/command/doctor"
	"github.com/nodesteward/nodesteward/internal/command/status"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/fleet"
	"github.com/nodesteward/nodesteward/test/lab"
)

const terminalColumns, terminalRows = 80, 24

// terminal is a command that runs on a pseudo-terminal.
type terminal struct {
	*lab.Process
	keys io.Writer
	// copied is closed once the file has all that the command wrote.
	copied chan struct{}
	file   string
}

func startOnTerminal(s *scene, args ...string) *terminal {
	s.t.Helper()
	outer, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	must(s.t, err)
	s.t.Cleanup(func() { outer.Close() })
	fd := int(outer.Fd())
	must(s.t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	must(s.t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Col: terminalColumns, Row: terminalRows}))
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	must(s.t, err)
	inner, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	must(s.t, err)
	defer inner.Close()

	cmd, err := lab.Command(s.t.TempDir(), append(args, "--kubeconfig", s.Kubeconfig)...)
	must(s.t, err)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = inner, inner, inner
	term := &terminal{keys: outer, copied: make(chan struct{}), file: filepath.Join(cmd.Dir, "screen")}
	file, err := os.Create(term.file)
	must(s.t, err)
	term.Process, err = lab.StartProcess(cmd, os.DevNull)
	must(s.t, err)
	s.t.Cleanup(term.Kill)
	go func() {
		defer close(term.copied)
		defer file.Close()
		_, _ = io.Copy(file, outer) // it ends with EIO when the command does
	}()
	return term
}

// frame is what was drawn since the cursor last went home, without control sequences.
func (t *terminal) frame() string {
	written, _ := os.ReadFile(t.file)
	frames := strings.Split(string(written), "\x1b[H")
	return strings.NewReplacer("\r", "", "\x1b[2K", "", "\x1b[J", "").Replace(frames[len(frames)-1])
}

func (t *terminal) waitShown(s *scene, words ...string) string {
	s.t.Helper()
	var frame string
	s.eventually(fmt.Sprintf("the terminal to show %q", words), func() error {
		frame = t.frame()
		return lab.Want(containsAll(frame, words...), "it shows:\n%s", frame)
	})
	return frame
}

// onTerminal runs a command to its end, and fails the test if a line is too wide.
func onTerminal(s *scene, args ...string) string {
	s.t.Helper()
	term := startOnTerminal(s, args...)
	select {
	case <-term.copied:
	case <-time.After(lab.Patience):
		s.t.Fatalf("%v does not end", args)
	}
	for line := range strings.SplitSeq(term.frame(), "\n") {
		if utf8.RuneCountInString(line) > terminalColumns {
			s.t.Errorf("%v has a line that is too wide: %s", args, line)
		}
	}
	return term.frame()
}

func eksName(i int) string {
	return fmt.Sprintf("ip-10-128-%d-%d.ap-southeast-2.compute.internal", 100+i/100, 100+i%100)
}

// addEKSNodes creates Nodes with no kubelet. Their agents all report one fault, each with its own instance ID.
func addEKSNodes(s *scene, count, notReady int) {
	var group errgroup.Group
	group.SetLimit(8)
	for i := range count {
		group.Go(func() error {
			report := departure.Report{Release: "v1.0.0"}
			pool := "general"
			if i%3 == 0 {
				pool = "batch"
				report.Checks = []departure.Check{{Name: departure.CheckASG, Problem: fmt.Sprintf("AccessDenied: role/node/i-0%016x may not describe lifecycle hooks", i)}}
			}
			text, err := json.Marshal(report)
			if err != nil {
				return err
			}
			ready := corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionTrue}
			if i == notReady {
				ready.Status = corev1.ConditionUnknown
			}
			_, err = s.Client.CoreV1().Nodes().Create(s.ctx, &corev1.Node{
				ObjectMeta: metav1.ObjectMeta{
					Name: eksName(i), Labels: map[string]string{"eks.amazonaws.com/nodegroup": pool},
					Annotations: map[string]string{departure.ReportAnnotation: string(text)},
				},
				Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{ready}},
			}, metav1.CreateOptions{})
			return err
		})
	}
	must(s.t, group.Wait())
}

func TestStatusAndDoctorFitATerminalOn300Nodes(t *testing.T) {
	// The Nodes have no kubelet, and must keep the conditions that they are given.
	s := newPrivateScene(t, lab.Options{ControllerFlags: []string{"--node-monitor-grace-period=1h"}})
	const down = 299
	addEKSNodes(s, 300, down)
	short, _, _ := strings.Cut(eksName(down), ".")

	screen := onTerminal(s, "status")
	lines := strings.Split(screen, "\n")
	first := slices.IndexFunc(lines, func(line string) bool { return strings.HasPrefix(line, "ip-") })
	if len(lines) > terminalRows || lines[0] != "300 nodes: 101 need attention, 199 in service" || first < 0 || !containsAll(lines[first], short, "NotReady") {
		t.Errorf("status:\n%s", screen)
	}
	if all := onTerminal(s, "status", "--all", "-l", "eks.amazonaws.com/nodegroup=general"); strings.Count(all, "\nip-") != 200 {
		t.Errorf("status --all of one group:\n%s", all)
	}
	if one := onTerminal(s, "status", short); !containsAll(one, eksName(down), "NotReady") {
		t.Errorf("status of the name as it is shown:\n%s", one)
	}
	if piped := s.exec("status").Stdout; strings.Count(piped, ".compute.internal ") != 300 || strings.Count(piped, "NotReady") != 1 {
		t.Errorf("status in a pipe:\n%s", piped)
	}
	if nodes := commandsJSON[status.Fleet](s, "status").Nodes; len(nodes) != 300 || nodes[down].Name != eksName(down) || *nodes[down].Ready {
		t.Errorf("the JSON is not all nodes by name: %+v", nodes)
	}

	if text := onTerminal(s, "doctor"); !containsAll(text, "Each of 300 nodes", "100 nodes (batch)") {
		t.Errorf("doctor:\n%s", text)
	}
	var report doctor.Report
	must(t, json.Unmarshal([]byte(s.exec("doctor", "-o", "json").Stdout), &report))
	if len(report.Findings) != 400 || len(report.Faults) != 2 {
		t.Errorf("doctor's JSON has %d findings and %d faults", len(report.Findings), len(report.Faults))
	}

	watch := startOnTerminal(s, "status", "--watch", "-n", s.namespace)
	watch.waitShown(s, "300 nodes", "NotReady")
	must(t, fleet.SetPause(s.ctx, s.Client.CoordinationV1().Leases(s.namespace), fleet.Pause{Reason: "incident 7"}))
	must(t, s.Client.CoreV1().Nodes().Delete(s.ctx, eksName(down), metav1.DeleteOptions{}))
	if frame := watch.waitShown(s, "299 nodes", "PAUSED", "incident 7", "Not shown"); strings.Count(frame, "\n") >= terminalRows {
		t.Errorf("the watch scrolls:\n%s", frame)
	}
	s.StopAPIServer()
	if frame := watch.waitShown(s, "list nodes", "again"); strings.Contains(frame, "299 nodes") {
		t.Errorf("the watch shows old rows:\n%s", frame)
	}
	must(t, s.StartAPIServer(s.ctx))
	watch.waitShown(s, "299 nodes")
	_, err := io.WriteString(watch.keys, "q")
	must(t, err)
	watch.waitShown(s, "\x1b[?1049l") // the screen is given back
	if code := watch.ExitCode(); code != 0 {
		t.Errorf("after q, exit %d", code)
	}
}

func TestStatusWatchPrintsChangesWithoutATerminal(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.pod("held")
	s.budget("held", 1)
	s.agent(node)
	s.waitReported(node)
	cmd, err := lab.Command(t.TempDir(), "status", "-w", "-n", s.namespace, "-l", sceneLabel+"="+s.namespace, "--kubeconfig", s.Kubeconfig)
	must(t, err)
	watch, err := lab.StartProcess(cmd, filepath.Join(cmd.Dir, "log"))
	must(t, err)
	t.Cleanup(watch.Kill)
	shows := func(text string) {
		t.Helper()
		s.eventually(text, func() error { return lab.Want(strings.Contains(watch.Logs(), text), "it has:\n%s", watch.Logs()) })
	}
	shows(": 1 in service")
	node.IMDS.SetSpot("terminate", time.Now().Add(2*time.Minute))
	shows(node.Name + "  leaving, spot: retire, evict, 1 pod left, deadline in ")
	watch.Signal(syscall.SIGINT)
	if code := watch.ExitCode(); code != 0 || strings.Contains(watch.Logs(), "\x1b") {
		t.Errorf("exit %d:\n%s", code, watch.Logs())
	}
}

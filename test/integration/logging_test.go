//go:build integration

package integration

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"
	"time"

	"k8s.io/client-go/util/cert"

	"github.com/nodesteward/nodesteward/test/lab"
)

const logLostMetric = "nodesteward_log_lines_lost_total"

// logPipe is a named pipe, so that its reader can go and come back. Nothing reads it until waitFor.
type logPipe struct {
	t      *testing.T
	path   string
	reader *os.File
	text   strings.Builder
}

func newLogPipe(t *testing.T) *logPipe {
	p := &logPipe{t: t, path: filepath.Join(t.TempDir(), "log")}
	must(t, syscall.Mkfifo(p.path, 0o600))
	p.open()
	t.Cleanup(p.close)
	return p
}

func (p *logPipe) open() {
	var err error
	p.reader, err = os.OpenFile(p.path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	must(p.t, err)
}

func (p *logPipe) close() { _ = p.reader.Close() }

func (p *logPipe) writer() *os.File {
	file, err := os.OpenFile(p.path, os.O_WRONLY, 0)
	must(p.t, err)
	p.t.Cleanup(func() { _ = file.Close() })
	return file
}

// fill leaves no room for one more byte.
func (p *logPipe) fill() {
	fd, err := syscall.Open(p.path, syscall.O_WRONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	must(p.t, err)
	defer syscall.Close(fd)
	for err == nil {
		_, err = syscall.Write(fd, []byte{' '})
	}
	must(p.t, lab.Want(errors.Is(err, syscall.EAGAIN), "filling the pipe: %v", err))
}

func (p *logPipe) waitFor(words ...string) {
	p.t.Helper()
	chunk := make([]byte, 1<<20)
	lab.Eventually(p.t, fmt.Sprintf("%q in the log", words), func() error {
		must(p.t, p.reader.SetReadDeadline(time.Now().Add(time.Second)))
		n, err := p.reader.Read(chunk)
		p.text.Write(chunk[:n])
		return lab.Want(containsAll(p.text.String(), words...), "it has (%v):\n%s", err, strings.TrimSpace(p.text.String()))
	})
}

// agent starts a ready agent whose shell redirects the streams, such as "2>", to the pipe.
func (p *logPipe) agent(s *scene, node *lab.Node, redirect string, flags ...string) *lab.Agent {
	binary, err := lab.Binary()
	must(s.t, err)
	// A child that another test forks meanwhile would hold the script open, and so keep it from running.
	script := filepath.Join(s.t.TempDir(), "agent")
	syscall.ForkLock.Lock()
	err = os.WriteFile(script, fmt.Appendf(nil, "#!/bin/sh\nexec '%s' \"$@\" %s'%s'\n", binary, redirect, p.path), 0o700)
	syscall.ForkLock.Unlock()
	must(s.t, err)
	agent := s.agentWith(node, lab.AgentOptions{Binary: script, Flags: flags})
	must(s.t, agent.WaitReady(s.ctx))
	return agent
}

func logWaitLost(t *testing.T, process *lab.Process, address string) {
	t.Helper()
	must(t, process.WaitUntil(t.Context(), "lost lines to be counted", func() error {
		lost, err := lab.Scrape(t.Context(), "http://"+address+"/metrics", logLostMetric)
		return errors.Join(err, lab.Want(lost > 0, "none is"))
	}))
}

func TestLogThatIsFullStopsNoDrain(t *testing.T) {
	s := newScene(t)
	node, pipe := s.node("a"), newLogPipe(t)
	s.pod("app")
	// At this level client-go's own log is written too.
	agent := pipe.agent(s, node, "2>", "--log-level=debug")
	pipe.fill()

	deadline := spotNotice(node, 2*time.Minute)
	spotSignalledInTime(t, s.waitSignalled(node, "app"), deadline)
	s.waitFinished(node)

	pipe.waitFor("DrainStarted", "DrainFinished")
	s.waitMetric(agent, 0, "log_lines_lost_total")

	pipe.fill()
	if code := agent.Stop(); code != 0 {
		t.Errorf("with a full log, SIGTERM gives exit %d", code)
	}
}

func TestLogThatIsClosedStopsNoDrain(t *testing.T) {
	s := newScene(t)
	node, pipe := s.node("a"), newLogPipe(t)
	s.pod("app")
	agent := pipe.agent(s, node, "2>")
	pipe.close()

	deadline := spotNotice(node, 2*time.Minute)
	logWaitLost(t, agent.Process, agent.Address)
	spotSignalledInTime(t, s.waitSignalled(node, "app"), deadline)
	s.waitFinished(node)

	pipe.open()
	if code := agent.Stop(); code != 0 {
		t.Errorf("SIGTERM gives exit %d", code)
	}
	pipe.waitFor(`"msg":"stopped"`, `"msg":"log lines were lost"`)
}

func TestLogOfADryRunStopsNothing(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]func(*logPipe){"full": (*logPipe).fill, "closed": (*logPipe).close} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			node, pipe := s.node("a"), newLogPipe(t)
			s.pod("app")
			agent := pipe.agent(s, node, ">", "--dry-run")
			spoil(pipe)

			spotNotice(node, 2*time.Minute)
			// The first line of the plan is printed before this list.
			must(t, agent.WaitUntil(s.ctx, "the plan to be made", func() error {
				return lab.Want(strings.Contains(fmt.Sprint(s.requests(node)), "services"), "no Services were listed")
			}))
			if code := agent.Stop(); code != 0 {
				t.Errorf("SIGTERM gives exit %d", code)
			}
		})
	}
}

// logWebhook starts a webhook that has much to log, because its API server refuses connections.
func logWebhook(t *testing.T, log *os.File, flags ...string) (process *lab.Process, probes string) {
	certificate, key, err := cert.GenerateSelfSignedCertKey("localhost", nil, nil)
	must(t, err)
	home := t.TempDir()
	must(t, os.CopyFS(home, fstest.MapFS{"crt": {Data: certificate}, "key": {Data: key}, "kubeconfig": {Data: []byte(
		`{clusters: [{name: c, cluster: {server: "http://127.0.0.1:1"}}], contexts: [{name: c, context: {cluster: c}}], current-context: c}`,
	)}}))
	probes, err = lab.FreeAddress(lab.LoopbackIP())
	must(t, err)
	cmd, err := lab.Command(home, append([]string{
		"webhook", "--kubeconfig=kubeconfig", "--tls-cert-file=crt", "--tls-key-file=key",
		"--listen=127.0.0.1:0", "--metrics-listen=" + probes, "--sync-interval=100ms", "--shutdown-delay=0s",
	}, flags...)...)
	must(t, err)
	cmd.Stderr = log
	process, err = lab.StartProcess(cmd, filepath.Join(home, "stdout"))
	must(t, err)
	t.Cleanup(process.Kill)
	return process, probes
}

func TestLogStopsNoWebhook(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]func(*logPipe){"full": (*logPipe).fill, "closed": (*logPipe).close} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pipe := newLogPipe(t)
			log := pipe.writer()
			spoil(pipe)

			webhook, probes := logWebhook(t, log)
			must(t, webhook.WaitUntil(t.Context(), "the webhook to go on after it has logged a failure", func() error {
				failures, err := lab.Scrape(t.Context(), "http://"+probes+"/metrics", "nodesteward_webhook_sync_errors_total", "task=pods")
				code, _, _ := lab.Get(t.Context(), "http://"+probes+"/readyz")
				return errors.Join(err, lab.Want(failures > 1 && code == http.StatusOK, "%v rounds have failed, and /readyz is %d", failures, code))
			}))
			if name == "closed" {
				logWaitLost(t, webhook, probes)
			}
			if code := webhook.Stop(); code != 0 {
				t.Errorf("SIGTERM gives exit %d", code)
			}

			failing, _ := logWebhook(t, log, "--tls-cert-file=absent")
			lab.Eventually(t, "a webhook with no certificate to exit", func() error { return lab.Want(!failing.Running(), "it runs") })
			if code := failing.ExitCode(); code != 1 {
				t.Errorf("with no certificate: exit %d", code)
			}
		})
	}
}

func TestLogOtherCommandsEndQuietlyOnAClosedPipe(t *testing.T) {
	t.Parallel()
	pipe := newLogPipe(t)
	closed := pipe.writer()
	pipe.close()
	for _, args := range [][]string{{"version"}, {"run", "--help"}} {
		home := t.TempDir()
		cmd, err := lab.Command(home, args...)
		must(t, err)
		cmd.Stdout = closed
		process, err := lab.StartProcess(cmd, filepath.Join(home, "stderr"))
		must(t, err)
		<-process.Done()
		if cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGPIPE || process.Logs() != "" {
			t.Errorf("%v ended with %v, and said %q", args, cmd.ProcessState, process.Logs())
		}
	}
}

package cli

import (
	"fmt"
	"io"
	"log"
	"log/slog"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"
)

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(text []byte) (int, error) { return f(text) }

// startServer returns a command as a server's RunE sees it, and its log.
func startServer(t *testing.T, stdout, stderr io.Writer) (*cobra.Command, *slog.Logger) {
	previous, output, flags := slog.Default(), log.Writer(), log.Flags()
	t.Cleanup(func() {
		slog.SetDefault(previous)
		log.SetOutput(output)
		log.SetFlags(flags)
		klog.ClearLogger()
	})
	cmd := BufferOutput(&cobra.Command{})
	cmd.SetOut(stdout)
	cmd.SetErr(stderr)
	cmd.PreRun(cmd, nil)
	return cmd, (&Logging{level: "debug", format: Text}).Logger(cmd.ErrOrStderr())
}

func TestStalledReaderGetsTheNewestWholeLinesAndACount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stdout, stderr strings.Builder
		resume := make(chan struct{})
		cmd, _ := startServer(t, writerFunc(func(text []byte) (int, error) { <-resume; return stdout.Write(text) }), &stderr)

		const lineSize, kept, excess = 1024, bufferSize / 1024, 10
		var want strings.Builder
		for i := range 1 + excess + kept {
			line := fmt.Sprintf("%*d\n", lineSize-1, i)
			fmt.Fprint(cmd.OutOrStdout(), line[:100])
			fmt.Fprint(cmd.OutOrStdout(), line[100:])
			synctest.Wait()
			// The first line is already with the reader.
			if i == 0 || i > excess {
				want.WriteString(line)
			}
		}
		if lost := LinesLost(cmd)(); lost != excess {
			t.Errorf("%d lines are counted as lost, want %d", lost, excess)
		}

		close(resume)
		FlushOutput(cmd)
		if stdout.String() != want.String() {
			t.Errorf("got the lines %v", strings.Fields(stdout.String()))
		}
		if report := stderr.String(); strings.Count(report, "\n") != 1 || !strings.Contains(report, `"log lines were lost" total=10`) {
			t.Errorf("the report is %q", report)
		}
	})
}

func TestLossIsReportedAgainIfTheReportIsLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stderr strings.Builder
		writes := 0
		cmd, logger := startServer(t, io.Discard, writerFunc(func(text []byte) (int, error) {
			if writes++; writes == 1 || writes == 3 {
				return 0, syscall.EPIPE
			}
			return stderr.Write(text)
		}))
		for _, message := range []string{"lost", "written, before the report that is lost", "written"} {
			logger.Info(message)
			FlushOutput(cmd)
		}
		if got := stderr.String(); strings.Count(got, "\n") != 3 || !strings.HasSuffix(got, "total=2\n") {
			t.Errorf("the log is:\n%s", got)
		}
	})
}

func TestNoLoggerWaitsAndTheExitIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stderr strings.Builder
		resume := make(chan struct{})
		cmd, logger := startServer(t, io.Discard, writerFunc(func(text []byte) (int, error) { <-resume; return stderr.Write(text) }))
		logger.Info("own")
		klog.Info("client-go")
		log.Print("net/http")
		fmt.Fprint(cmd.ErrOrStderr(), "unfinished")

		start := time.Now()
		FlushOutput(cmd)
		if waited := time.Since(start); waited != flushTimeout {
			t.Errorf("the exit waited %s", waited)
		}
		close(resume)
		FlushOutput(cmd)
		for _, text := range []string{"msg=own", "msg=client-go", "msg=net/http", "unfinished"} {
			if !strings.Contains(stderr.String(), text) {
				t.Errorf("the log lacks %s:\n%s", text, &stderr)
			}
		}
	})
}

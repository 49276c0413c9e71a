package top

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/nodesteward/nodesteward/cgroup"
	"github.com/nodesteward/nodesteward/internal/command/cli"
	"github.com/nodesteward/nodesteward/internal/wake"
)

// Options say how to show reports.
type Options struct {
	Interval time.Duration
	Once     bool
	Format   cli.Format
}

// Run shows reports until ctx ends. On a terminal it redraws one table, and q ends it too.
func Run(ctx context.Context, source Source, options Options, out io.Writer) error {
	report, err := source.Read(ctx)
	if err != nil {
		return err
	}
	if terminal, ok := out.(*os.File); ok && cli.TerminalWidth(out) > 0 && !options.Once && options.Format == cli.Text {
		return live(ctx, source, report, options.Interval, terminal)
	}
	for due := source.NeedsTwoSamples; ; due = true {
		if due {
			if !wake.Sleep(ctx, options.Interval) {
				return nil
			}
			if report, err = source.Read(ctx); ctx.Err() != nil {
				return nil
			} else if err != nil {
				return err
			}
		}
		if err := write(out, source.Name, report, options); err != nil || options.Once {
			return err
		}
	}
}

func write(out io.Writer, source string, report *cgroup.Report, options Options) error {
	switch {
	case options.Format == cli.JSON && options.Once:
		return cli.PrintJSON(out, report)
	case options.Format == cli.JSON:
		return json.NewEncoder(out).Encode(report) // one line each
	}
	width := cli.TerminalWidth(out)
	lines := screen{width: width, color: width > 0 && wantsColor()}.table(source, report)
	if !options.Once {
		lines = append(lines, "")
	}
	_, err := fmt.Fprintln(out, strings.Join(lines, "\n"))
	return err
}

func wantsColor() bool { return os.Getenv("NO_COLOR") == "" }

const (
	enterScreen = "\x1b[?1049h\x1b[?25l\x1b[?7l" // alternate screen, no cursor, no wrapping
	leaveScreen = "\x1b[?7h\x1b[?25h\x1b[?1049l"
	home        = "\x1b[H"
	clearLine   = "\x1b[2K"
	clearBelow  = "\x1b[J"
)

// live redraws the terminal. If a read fails, it shows the error in place of the table and tries again.
func live(ctx context.Context, source Source, report *cgroup.Report, interval time.Duration, terminal *os.File) error {
	ctx, quit := context.WithCancel(ctx)
	defer quit()
	if state, err := term.MakeRaw(int(os.Stdin.Fd())); err == nil {
		defer term.Restore(int(os.Stdin.Fd()), state) //nolint:errcheck // the terminal has gone
		go waitForQuitKey(os.Stdin, quit)
	}
	fmt.Fprint(terminal, enterScreen)
	defer fmt.Fprint(terminal, leaveScreen)

	for failure := error(nil); ctx.Err() == nil; report, failure = source.Read(ctx) {
		s := screen{color: wantsColor()}
		s.width, s.height, _ = term.GetSize(int(terminal.Fd())) // no size is no limit
		var lines []string
		if failure != nil {
			lines = s.wrap("", failure.Error()+"; trying again")
		} else {
			lines = s.table(source.Name+" (q quits)", report)
		}
		if _, err := fmt.Fprint(terminal, home, clearLine, strings.Join(lines, "\r\n"+clearLine), " "+clearBelow); err != nil {
			return err
		}
		wake.Sleep(ctx, interval)
	}
	return nil
}

// waitForQuitKey takes Ctrl-C as a key, since a raw terminal sends no signal for it.
func waitForQuitKey(keys io.Reader, quit func()) {
	defer quit()
	for key := make([]byte, 1); !strings.ContainsAny(string(key), "qQ\x03\x04"); {
		if _, err := keys.Read(key); err != nil {
			return
		}
	}
}

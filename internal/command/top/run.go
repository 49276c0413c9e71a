package top

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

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
	if cli.TerminalWidth(out) > 0 && !options.Once && options.Format == cli.Text {
		return live(ctx, source, report, options.Interval, out)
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

// live redraws the terminal. If a read fails, it shows the error in place of the table and tries again.
func live(ctx context.Context, source Source, first *cgroup.Report, interval time.Duration, terminal io.Writer) error {
	return cli.Redraw(ctx, terminal, interval, func(ctx context.Context, size cli.Screen) []string {
		s, report := screen{width: size.Width, height: size.Height, color: wantsColor()}, first
		if first = nil; report == nil {
			var err error
			if report, err = source.Read(ctx); err != nil {
				return s.wrap("", err.Error()+"; trying again")
			}
		}
		return s.table(source.Name+" (q quits)", report)
	})
}

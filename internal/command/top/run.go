package top

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/nodesteward/nodesteward/cgroup"
	"github.com/nodesteward/nodesteward/internal/cli"
)

// YAML is the format that prints a patch.
const YAML cli.Format = "yaml"

// FormatVar defines -o, with one more choice than other commands have.
func FormatVar(flags *pflag.FlagSet, target *cli.Format) {
	var long pflag.FlagSet
	cli.ChoiceVar(&long, target, "output", cli.Text, "output format, where yaml is a patch", cli.Text, cli.JSON, YAML)
	flag := long.Lookup("output")
	flags.VarP(flag.Value, flag.Name, "o", flag.Usage)
}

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
			if !source.wait(ctx, options.Interval) {
				return nil
			}
			report, err = source.Read(ctx)
			if ctx.Err() != nil {
				return nil
			} else if err != nil {
				return err
			}
		}
		if err := write(out, source, report, options); err != nil || options.Once {
			return err
		}
	}
}

func write(out io.Writer, source Source, report *cgroup.Report, options Options) error {
	switch {
	case options.Format == cli.JSON && options.Once:
		return cli.PrintJSON(out, report)
	case options.Format == cli.JSON:
		return json.NewEncoder(out).Encode(report) // one line each
	}
	width := cli.TerminalWidth(out)
	lines := screen{width: width, color: width > 0 && wantsColor(), filtered: source.filtered}.table(source.Name, report)
	if !options.Once {
		lines = append(lines, "")
	}
	_, err := fmt.Fprintln(out, strings.Join(lines, "\n"))
	return err
}

func wantsColor() bool { return os.Getenv("NO_COLOR") == "" }

// live redraws the terminal. If a read fails, it shows the error in place of the table and tries again.
func live(ctx context.Context, source Source, first *cgroup.Report, interval time.Duration, terminal io.Writer) error {
	return cli.Redraw(ctx, terminal, 0, func(ctx context.Context, size cli.Screen) []string {
		s, report := screen{width: size.Width, height: size.Height, color: wantsColor(), filtered: source.filtered}, first
		first = nil
		if report == nil {
			source.wait(ctx, interval)
			var err error
			report, err = source.Read(ctx)
			if err != nil {
				return s.wrap("", err.Error()+"; trying again")
			}
		}
		return s.table(source.Name+" (q quits)", report)
	})
}

package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/bench"
	"github.com/nodesteward/nodesteward/tools/release/artifact"
)

func newBenchCommand() *cobra.Command {
	rows := []string{bench.Short, bench.Roll, bench.Others, bench.Webhook, bench.Surge, bench.Cordon, bench.Drain, bench.Budget, bench.Steady}
	options := bench.Options{Progress: os.Stderr}
	var isolated bool
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure the release binary, and its peers if given, and print a Markdown table",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if err := checkBench(options, rows); err != nil {
				return err
			}
			if options.Binary == "" {
				if options.Binary, err = buildRelease(cmd.Context()); err != nil {
					return err
				}
			}
			if isolated {
				if err := lab.RaiseLoopback(); err != nil {
					return fmt.Errorf("bring up loopback: %w", err)
				}
			} else if len(peersOf(options)) > 0 {
				return rerunIsolated(cmd.Context(), options.Binary)
			}
			klog.SetSlogLogger(slog.New(slog.DiscardHandler)) // client-go logs each watch that is stopped
			machine := describeMachine()
			table, err := bench.Run(cmd.Context(), options)
			fmt.Fprintf(cmd.OutOrStdout(), "\n%s\n%s\n", table.Markdown(), machine)
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&options.NTH, "nth", "", "path of aws-node-termination-handler")
	flags.StringVar(&options.CAdvisor, "cadvisor", "", "path of cAdvisor")
	flags.StringVar(&options.Karpenter, "karpenter", "", "path of Karpenter with the kwok provider")
	flags.StringVar(&options.KarpenterCRDs, "karpenter-crds", "", "folder with its CRDs")
	flags.StringVar(&options.Autoscaler, "autoscaler", "", "path of cluster-autoscaler with the externalgrpc provider")
	flags.StringVar(&options.Binary, "binary", "", "path of the agent (default: a release build of this checkout)")
	flags.StringSliceVar(&options.Rows, "rows", rows, "groups of rows to measure")
	flags.IntSliceVar(&options.Pods, "pods", []int{110, 1100}, "pods on the node, smallest first")
	flags.IntVar(&options.GCThreads, "gc-threads", 2000, "GC threads in the steady rows' first part; 0 leaves it out")
	flags.IntVar(&options.Notices, "notices", 15, "notices to time for the cordon")
	flags.DurationVar(&options.Window, "window", 30*time.Second, "how long steady use is measured; a multiple of 30s holds whole samples and scrapes")
	flags.BoolVar(&isolated, "isolated", false, "this process has just been given a network namespace")
	flags.Lookup("isolated").Hidden = true
	return cmd
}

func peersOf(options bench.Options) []string {
	return slices.DeleteFunc([]string{options.NTH, options.CAdvisor, options.Karpenter, options.Autoscaler}, func(path string) bool { return path == "" })
}

func checkBench(options bench.Options, rows []string) error {
	for _, name := range options.Rows {
		if !slices.Contains(rows, name) {
			return fmt.Errorf("there are no rows %q; want some of %s", name, strings.Join(rows, ","))
		}
	}
	for _, peer := range peersOf(options) {
		if _, err := exec.LookPath(peer); err != nil {
			return fmt.Errorf("find a peer: %w", err)
		}
	}
	if len(options.Pods) == 0 || slices.Min(options.Pods) < 1 || options.Notices < 1 || options.GCThreads < 0 || options.Window <= 0 {
		return errors.New("--pods, --notices and --window must be above 0, and --gc-threads at least 0")
	}
	return nil
}

func buildRelease(ctx context.Context) (string, error) {
	fmt.Fprintln(os.Stderr, "building the release binary")
	root, err := lab.Root()
	if err != nil {
		return "", err
	}
	binary, err := artifact.Build(ctx, root, "v0.0.0-bench", runtime.GOARCH)
	if err != nil {
		return "", err
	}
	path := filepath.Join(root, "bin", "bench", "nodesteward")
	return path, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, binary.Content, 0o755))
}

// rerunIsolated runs this command again where no network can be reached.
func rerunIsolated(ctx context.Context, binary string) error {
	runtime.LockOSThread() // the child is signalled when the thread that started it ends
	cmd := exec.CommandContext(ctx, "/proc/self/exe", append(os.Args[1:], "--isolated", "--binary="+binary)...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	lab.Isolate(cmd)
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("make a network namespace for the peers, which needs root: %w", err)
	}
	return cmd.Wait()
}

func describeMachine() string {
	text := fmt.Sprintf("%d CPUs, %s", runtime.NumCPU(), runtime.Version())
	fs, err := procfs.NewDefaultFS()
	if err != nil {
		return text
	}
	if cpus, err := fs.CPUInfo(); err == nil && len(cpus) > 0 {
		text += ", " + cpus[0].ModelName
	}
	if load, err := fs.LoadAvg(); err == nil {
		text += fmt.Sprintf(", load average %.1f at the start", load.Load1)
	}
	return text + "."
}

func newBenchThreadsCommand() *cobra.Command {
	return &cobra.Command{
		Use: bench.ThreadsCommand + " COUNT", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			count, err := strconv.Atoi(args[0])
			if err != nil {
				return err
			}
			return bench.PlayJVM(count, os.Stdin)
		},
	}
}

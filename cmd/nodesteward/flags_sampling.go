package main

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/nodesteward/nodesteward/cgroup"
	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/throttling"
)

const (
	minSampleInterval = 100 * time.Millisecond // one CFS period
	maxWindowSamples  = 600
)

// addSamplingFlags defines the flags that run and top share.
func addSamplingFlags(flags *pflag.FlagSet, s *throttling.Settings, defaults cgroup.Thresholds) {
	s.Thresholds = defaults
	t := &s.Thresholds
	flags.StringVar(&s.CgroupRoot, "cgroup-root", "/sys/fs/cgroup", "the host's cgroup tree; empty turns sampling off")
	flags.Var(shareValue{&t.Throttled}, "verdict-throttled", "share of periods throttled, from which a container is bursty or worse")
	flags.Var(shareValue{&t.Active}, "verdict-active", "share of time active, from which it is throttled and not bursty")
	flags.Var(shareValue{&t.Starved}, "verdict-starved",
		"share of its runnable time spent waiting for a CPU, from which a container is starved")
	flags.Var(shareValue{&t.GC}, "verdict-gc", "GC's share of the CPU time, from which a throttled container is gc-dominated")
	flags.Var(shareValue{&t.Memory}, "verdict-memory", "share of the memory limit, from which a gc-dominated container is a memory-risk")
	cli.DurationVar(flags, &t.Window, "verdict-window", t.Window, "time over which ratios and verdicts are taken")
	cli.DurationVar(flags, &t.Warmup, "gc-warmup", t.Warmup, "age under which a runtime is not called gc-dominated")
}

// checkSampling checks the window against the interval that the named flag gives.
func checkSampling(s throttling.Settings, flag string) error {
	switch interval, window := s.Interval, s.Thresholds.Window; {
	case interval < minSampleInterval:
		return cli.Usagef("%s is %s; want at least %s", flag, interval, minSampleInterval)
	case window == 0 || window/interval > maxWindowSamples:
		return cli.Usagef("--verdict-window is %s; want more than 0 and at most %d times %s, which is %s",
			cli.FormatDuration(window), maxWindowSamples, flag, cli.FormatDuration(maxWindowSamples*interval))
	}
	return nil
}

// shareValue is a share of a whole, written 0.25 or 25%.
type shareValue struct{ target *float64 }

func (v shareValue) Type() string   { return "share" }
func (v shareValue) String() string { return strconv.FormatFloat(*v.target, 'g', -1, 64) }

func (v shareValue) Set(text string) error {
	number, percent := strings.CutSuffix(strings.TrimSpace(text), "%")
	share, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if percent {
		share /= 100
	}
	if inRange := share > 0 && share <= 1; err != nil || !inRange {
		return errors.New("want a share above 0 and at most 1, such as 0.25 or 25%")
	}
	*v.target = share
	return nil
}

package cgroupfs

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/nodesteward/nodesteward/internal/host/kernfile"
)

// parseStat reads cpu.stat of either version. v1 counts time in nanoseconds, and v2 in microseconds.
func parseStat(data []byte) (cpu CPU, err error) {
	for line := range bytes.Lines(data) {
		key, text, _ := bytes.Cut(line, []byte(" "))
		var figure *Count
		unit := uint64(1)
		switch string(key) {
		case "usage_usec":
			figure, unit = &cpu.Usage, nanosPerMicro
		case "nr_periods":
			figure = &cpu.Periods
		case "nr_throttled":
			figure = &cpu.ThrottledPeriods
		case "throttled_time":
			figure = &cpu.Throttled
		case "throttled_usec":
			figure, unit = &cpu.Throttled, nanosPerMicro
		default:
			continue
		}
		value, err := kernfile.Number(text)
		if err != nil {
			return CPU{}, err
		}
		*figure = known(value * unit)
	}
	if !cpu.Usage.Known && !cpu.Periods.Known {
		return CPU{}, errors.New("it has neither usage_usec nor nr_periods")
	}
	if cpu.Periods.Value == 0 { // it has never run under a quota
		return CPU{Usage: cpu.Usage}, nil
	}
	return cpu, nil
}

// pressure is the totals of cpu.pressure. Kernels before 5.13 write no "full" line.
type pressure struct{ some, full Count }

// parsePressure reads lines such as "some avg10=0.00 avg60=0.00 avg300=0.00 total=17", in microseconds.
func parsePressure(data []byte) (p pressure, err error) {
	for line := range bytes.Lines(data) {
		_, text, _ := bytes.Cut(line, []byte(" total="))
		total, err := kernfile.Number(text)
		switch {
		case err != nil:
			return pressure{}, fmt.Errorf("%.64q has no total", line)
		case bytes.HasPrefix(line, []byte("some ")):
			p.some = known(total * nanosPerMicro)
		case bytes.HasPrefix(line, []byte("full ")):
			p.full = known(total * nanosPerMicro)
		}
	}
	return p, nil
}

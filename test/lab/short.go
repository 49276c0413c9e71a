package lab

import (
	"slices"
	"time"
)

// TimeShort returns for how much of a period fewer pods than replicas were ready and not yet signalled.
func TimeShort(runs []PodRun, replicas int, from, to time.Time) (short time.Duration) {
	changes := []time.Time{from, to}
	for _, run := range runs {
		changes = append(changes, run.Started, run.Signalled)
	}
	changes = slices.DeleteFunc(changes, func(at time.Time) bool { return at.Before(from) || at.After(to) })
	slices.SortFunc(changes, time.Time.Compare)
	for i, at := range changes[:len(changes)-1] {
		happened := func(event time.Time) bool { return !event.IsZero() && !event.After(at) }
		serving := 0
		for _, run := range runs {
			if happened(run.Started) && !happened(run.Signalled) {
				serving++
			}
		}
		if serving < replicas {
			short += changes[i+1].Sub(at)
		}
	}
	return short
}

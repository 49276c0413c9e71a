package departure

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

const (
	noon         = minutesPerDay / 2
	clockPattern = `((\d{1,2})(?::(\d\d))?([ap]m)?)`
)

var (
	hoursPattern = regexp.MustCompile(`(?i)^` + clockPattern + `-` + clockPattern + `$`)
	// halfOfDay matches the ways to write am and pm, such as "9 A.M.".
	halfOfDay = regexp.MustCompile(`(?i)(\d)\s*([ap])\.?m\b\.?`)
)

// clockTime is one end of a range of hours, as it was written.
type clockTime struct {
	text         string
	hour, minute int
	half         string // "am", "pm" or empty
}

// newClockTime takes the groups of clockPattern.
func newClockTime(groups []string) clockTime {
	hour, _ := strconv.Atoi(groups[1])
	minute, _ := strconv.Atoi(groups[2]) // minutes that are left out are 0
	return clockTime{groups[0], hour, minute, strings.ToLower(groups[3])}
}

func (c clockTime) fitsTwelveHours() bool { return c.hour >= 1 && c.hour <= 12 }

func (c clockTime) valid() bool { return c.minute < 60 && (c.half == "" || c.fitsTwelveHours()) }

// minutes counts from midnight.
func (c clockTime) minutes() int {
	switch c.half {
	case "am":
		return c.hour%12*60 + c.minute
	case "pm":
		return c.hour%12*60 + c.minute + noon
	}
	return c.hour*60 + c.minute
}

func (w *Window) setHours(field string) error {
	groups := hoursPattern.FindStringSubmatch(field)
	from, to := newClockTime(groups[1:5]), newClockTime(groups[5:])
	w.opens, w.closes = from.minutes(), to.minutes()
	if to.half == "am" && w.closes == 0 {
		w.closes = minutesPerDay
	}
	switch {
	case !from.valid() || !to.valid() || w.opens >= minutesPerDay || w.closes > minutesPerDay || w.opens == w.closes:
		return fmt.Errorf("%q is no range of hours; %w", field, errWindow)
	case (from.half == "") != (to.half == ""):
		return fmt.Errorf("%q needs am or pm on both times or on neither; %w", field, errWindow)
	// An end that is written in full, or a start after 12, shows that the clock has 24 hours.
	case w.closes < w.opens && to.half == "" && from.fitsTwelveHours() && to.fitsTwelveHours() && len(to.text) < len("05:00"):
		return fmt.Errorf("%q is ambiguous; write %s for the same day, or %s for overnight",
			field, formatHours(w.opens, min(w.closes+noon, minutesPerDay)), formatHours(w.opens, w.closes))
	}
	return nil
}

func formatHours(opens, closes int) string {
	return fmt.Sprintf("%02d:%02d-%02d:%02d", opens/60, opens%60, closes/60, closes%60)
}

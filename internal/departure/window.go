package departure

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
)

// Window is the weekly hours in which rotations may start. Its zero value is always open.
// It is a flag value.
type Window struct {
	text string
	days [7]bool
	// opens and closes are minutes after midnight. A window that closes first runs overnight.
	opens, closes int
	zone          *time.Location
}

const minutesPerDay = 24 * 60

var (
	errWindow     = errors.New(`want days, hours and a time zone, such as "Mon-Fri 09:00-17:00 Europe/Berlin"`)
	spacedJoiners = regexp.MustCompile(`\s*([-,])\s*`)
	// A comma next to a time parts two fields. Between days it makes a list.
	partingComma = regexp.MustCompile(`(?i)(\d?),(\d)|(\d|\d[ap]m),`)
)

// Open reports whether t is inside the window. An overnight window belongs to the day on which it opens.
func (w Window) Open(t time.Time) bool {
	if w.zone == nil {
		return true
	}
	t = t.In(w.zone)
	minute, today := t.Hour()*60+t.Minute(), t.Weekday()
	if w.opens < w.closes {
		return w.days[today] && minute >= w.opens && minute < w.closes
	}
	return w.days[today] && minute >= w.opens || w.days[(today+6)%7] && minute < w.closes
}

// Type names the value in help texts.
func (w *Window) Type() string { return "window" }

func (w *Window) String() string { return w.text }

// Set reads days, hours and a time zone. Left out, they mean every day, all day and UTC.
func (w *Window) Set(text string) error {
	parsed := Window{text: strings.TrimSpace(text), closes: minutesPerDay}
	var hasDays, hasHours bool
	text = spacedJoiners.ReplaceAllString(strings.ReplaceAll(text, "–", "-"), "$1")
	text = halfOfDay.ReplaceAllString(text, "${1}${2}m")
	for field := range strings.FieldsSeq(partingComma.ReplaceAllString(text, "$1$3 $2")) {
		field = strings.Trim(field, ",")
		switch {
		case !hasHours && hoursPattern.MatchString(field):
			if err := parsed.setHours(field); err != nil {
				return err
			}
			hasHours = true
		case !hasDays && parsed.setDays(field):
			hasDays = true
		case parsed.zone != nil || !parsed.setZone(field):
			return fmt.Errorf("cannot read %q; %w", field, errWindow)
		}
	}
	switch {
	case parsed.text == "":
		parsed = Window{}
	case !hasDays && !hasHours:
		return errWindow
	case parsed.zone == nil:
		parsed.zone = time.UTC
	}
	if !hasDays {
		parsed.setDays("sun-sat")
	}
	*w = parsed
	return nil
}

func (w *Window) setDays(field string) bool {
	var days [7]bool
	for span := range strings.SplitSeq(field, ",") {
		from, to, isRange := strings.Cut(span, "-")
		if !isRange {
			to = from
		}
		first, last := weekday(from), weekday(to)
		if first < 0 || last < 0 {
			return false
		}
		for i := range (last-first+7)%7 + 1 {
			days[(first+i)%7] = true
		}
	}
	w.days = days
	return true
}

func (w *Window) setZone(field string) bool {
	if strings.EqualFold(field, "UTC") {
		field = "UTC"
	}
	zone, err := time.LoadLocation(field)
	w.zone = zone
	// "Local" would be the container's zone, which is nobody's intent.
	return err == nil && field != "Local"
}

// weekday returns the day that name begins, given at least two letters, or -1.
func weekday(name string) int {
	for day := time.Sunday; day <= time.Saturday; day++ {
		if len(name) >= 2 && strings.HasPrefix(strings.ToLower(day.String()), strings.ToLower(name)) {
			return int(day)
		}
	}
	return -1
}

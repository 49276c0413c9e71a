// Package cli holds what all commands share: flag values, variables, usage errors and safe output.
package cli

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

const day = 24 * time.Hour

var (
	leadingDays = regexp.MustCompile(`^(\d+(?:\.\d+)?)d(.*)$`)
	splitNumber = regexp.MustCompile(`\d +\d`)
	unitWords   = strings.NewReplacer(
		" ", "", "days", "d", "day", "d", "hours", "h", "hour", "h", "hrs", "h", "hr", "h",
		"minutes", "m", "minute", "m", "mins", "m", "min", "m",
		"seconds", "s", "second", "s", "secs", "s", "sec", "s",
	)
	errDuration = errors.New("want a duration with a unit, such as 90s, 2m, 1h30m or 7d")
)

// maxDuration keeps sums of durations and times far from overflow.
const maxDuration = 3650 * day

// ParseDuration reads a duration as people write it: "90s", "7d", "1d12h", "2 Min". It refuses negatives.
func ParseDuration(text string) (time.Duration, error) {
	rest := unitWords.Replace(strings.ToLower(strings.TrimSpace(text)))
	var days float64
	if match := leadingDays.FindStringSubmatch(rest); match != nil {
		days, _ = strconv.ParseFloat(match[1], 64) // too large is +Inf, refused below
		rest = match[2]
		if rest == "" {
			rest = "0"
		}
	}
	d, err := time.ParseDuration(rest)
	if err != nil || d < 0 || splitNumber.MatchString(text) {
		return 0, errDuration
	}
	if days*float64(day)+float64(d) > float64(maxDuration) {
		return 0, fmt.Errorf("want at most %s", FormatDuration(maxDuration))
	}
	return time.Duration(days*float64(day)) + d, nil
}

// FormatDuration writes a duration without its empty units: "14d", "1h30m".
func FormatDuration(d time.Duration) string {
	if d > 0 && d%day == 0 {
		return fmt.Sprintf("%dd", d/day)
	}
	text := d.String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

type durationValue struct{ target *time.Duration }

// DurationVar defines a flag that ParseDuration reads.
func DurationVar(flags *pflag.FlagSet, target *time.Duration, name string, value time.Duration, usage string) {
	*target = value
	flags.Var(durationValue{target}, name, usage)
}

func (v durationValue) Type() string { return "duration" }

func (v durationValue) String() string {
	if *v.target == 0 {
		return "0"
	}
	return FormatDuration(*v.target)
}

func (v durationValue) Set(text string) (err error) {
	*v.target, err = ParseDuration(text)
	return err
}

type choiceValue[T any] struct {
	target  *T
	choices []T
}

// ChoiceVar defines a flag that takes one of the choices, as they print, in any letter case.
func ChoiceVar[T any](flags *pflag.FlagSet, target *T, name string, value T, usage string, choices ...T) {
	*target = value
	v := choiceValue[T]{target, choices}
	flags.Var(v, name, usage+": "+v.names())
}

func (v choiceValue[T]) Type() string   { return "choice" }
func (v choiceValue[T]) String() string { return fmt.Sprint(*v.target) }

func (v choiceValue[T]) Set(text string) error {
	for _, choice := range v.choices {
		if strings.EqualFold(strings.TrimSpace(text), fmt.Sprint(choice)) {
			*v.target = choice
			return nil
		}
	}
	return fmt.Errorf("want %s", v.names())
}

func (v choiceValue[T]) names() string {
	names := make([]string, len(v.choices))
	for i, choice := range v.choices {
		names[i] = fmt.Sprint(choice)
	}
	last := len(names) - 1
	return strings.Join(names[:last], ", ") + " or " + names[last]
}

type listValue struct{ target *[]string }

// ListVar defines a flag that can be repeated, or hold several values between commas or spaces.
func ListVar(flags *pflag.FlagSet, target *[]string, name, usage string) {
	flags.Var(listValue{target}, name, usage)
}

func (v listValue) Type() string   { return "list" }
func (v listValue) String() string { return strings.Join(*v.target, ",") }

func (v listValue) Set(text string) error {
	*v.target = append(*v.target, strings.Fields(strings.ReplaceAll(text, ",", " "))...)
	return nil
}

package cli

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/spf13/pflag"
)

func TestParseDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"90s": 90 * time.Second, "7d": 7 * day, " 7D\n": 7 * day, "1d12h": 36 * time.Hour, "1.5d": 36 * time.Hour, "0": 0,
		"2 Min": 2 * time.Minute, "1h 30m": 90 * time.Minute, "3 days": 3 * day, "250ms": 250 * time.Millisecond,
	} {
		if got, err := ParseDuration(text); got != want || err != nil {
			t.Errorf("%q: got %s, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "30", "-1s", "1d-1h", "soon", "d", "99999999999d", "1 5m"} {
		if got, err := ParseDuration(text); err == nil {
			t.Errorf("%q is read as %s", text, got)
		}
	}
}

func FuzzDuration(f *testing.F) {
	f.Add("1d12h")
	f.Add("90 secs")
	f.Fuzz(func(t *testing.T, text string) {
		d, err := ParseDuration(text)
		if err != nil {
			return
		}
		if again, err := ParseDuration(FormatDuration(d)); d < 0 || again != d {
			t.Errorf("%q is %s, written as %s, read as %s (%v)", text, d, FormatDuration(d), again, err)
		}
	})
}

func TestVariablesFillWhatTheCommandLineLeftOut(t *testing.T) {
	var wait, linger, timeout time.Duration
	var format Format
	var groups []string
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	DurationVar(flags, &wait, "lb-wait", time.Second, "")
	DurationVar(flags, &linger, "lb-linger", time.Second, "")
	DurationVar(flags, &timeout, "timeout", time.Second, "")
	ListVar(flags, &groups, "group", "")
	FormatVar(flags, &format)
	name, unit, dry := flags.String("name", "", ""), flags.String("unit", "kubelet", ""), flags.Bool("dry-run", false, "")
	AcceptLooseValues(flags)
	for variable, value := range map[string]string{
		"LB_WAIT": "1h", "LB_LINGER": " 2m\n", "TIMEOUT": "", "GROUP": "a, b\nc", "OUTPUT": "JSON ", "NAME": " n1\r\n", "UNIT": "", "DRY_RUN": "Yes",
	} {
		t.Setenv("NODESTEWARD_"+variable, value)
	}

	if err := errors.Join(flags.Parse([]string{"--lb-wait=5s"}), ApplyEnv(flags)); err != nil {
		t.Fatal(err)
	}
	if wait != 5*time.Second || linger != 2*time.Minute || timeout != time.Second || format != JSON ||
		!slices.Equal(groups, []string{"a", "b", "c"}) || *name != "n1" || *unit != "" || !*dry {
		t.Errorf("got %v", []any{wait, linger, timeout, format, groups, *name, *unit, *dry})
	}
}

func TestBadVariableIsAUsageErrorWithARightValue(t *testing.T) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	FormatVar(flags, new(Format))
	t.Setenv("NODESTEWARD_OUTPUT", "yaml")
	err := ApplyEnv(flags)
	if !errors.As(err, &UsageError{}) || !strings.Contains(err.Error(), "NODESTEWARD_OUTPUT, for --output: want text or json") {
		t.Errorf("got %v", err)
	}
}

func FuzzPlain(f *testing.F) {
	f.Add("a\x1b[2J\nb\u202e\xff\u009b")
	f.Fuzz(func(t *testing.T, text string) {
		if plain := Escape(text); strings.ContainsFunc(plain, func(r rune) bool { return !unicode.IsPrint(r) }) || Escape(plain) != plain {
			t.Errorf("%q becomes %q", text, plain)
		}
	})
}

func TestAFlagSaysWhatItWants(t *testing.T) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.Int("count", 0, "")
	flags.Var(new(Name), "pod", "")
	NamespaceVar(flags, new(string), "")
	AcceptLooseValues(flags)
	for flag, want := range map[string]string{"count": "want a number", "pod": "want NAME", "namespace": "want the name of a namespace"} {
		if err := flags.Set(flag, "web 1"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("--%s: %v", flag, err)
		}
	}
}

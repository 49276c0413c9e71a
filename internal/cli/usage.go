package cli

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// ErrNo ends a command that has already printed a negative answer: exit 1, with no further line.
var ErrNo = errors.New("no")

// UsageError is a wrong or missing flag or argument: one line, and exit 2.
type UsageError struct{ error }

// Usagef returns a UsageError. Name the flag and a right value.
func Usagef(format string, args ...any) error { return UsageError{fmt.Errorf(format, args...)} }

// Args checks for between least and most arguments.
func Args(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return Usagef("an argument is missing; usage: %s", cmd.UseLine())
		case len(args) > most:
			return Usagef("unexpected argument %q; usage: %s", args[most], cmd.UseLine())
		}
		return nil
	}
}

// envName returns the environment variable that stands for a flag.
func envName(flag string) string {
	return "NODESTEWARD_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// AcceptLooseValues makes every flag of a set accept surrounding spaces, and switches accept yes, no, on and off.
func AcceptLooseValues(flags *pflag.FlagSet) {
	flags.VisitAll(func(f *pflag.Flag) {
		switch f.Value.Type() {
		case "bool":
			f.Value = boolValue{f.Value}
		case "string", "int", "float64":
			f.Value = trimmedValue{f.Value}
		}
	})
}

type trimmedValue struct{ pflag.Value }

func (v trimmedValue) Set(text string) error {
	err := v.Value.Set(strings.TrimSpace(text))
	if errors.As(err, new(*strconv.NumError)) {
		return errors.New("want a number, such as 2")
	}
	return err
}

type boolValue struct{ pflag.Value }

func (v boolValue) IsBoolFlag() bool { return true }

func (v boolValue) Set(text string) error {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "true", "t", "yes", "on", "1":
		return v.Value.Set("true")
	case "false", "f", "no", "off", "0":
		return v.Value.Set("false")
	}
	return errors.New("want true or false")
}

const noVariable = "no-variable"

// IgnoreEnv keeps a variable that is set for other commands from narrowing this one's answer unnoticed.
func IgnoreEnv(flags *pflag.FlagSet, names ...string) {
	for _, name := range names {
		_ = flags.SetAnnotation(name, noVariable, []string{"true"}) // it fails only for a flag that does not exist
	}
}

// ApplyEnv sets each flag that the command line left out from its variable.
// An empty variable counts as unset, except for text flags, where empty turns a feature off.
func ApplyEnv(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(f *pflag.Flag) {
		text, ok := os.LookupEnv(envName(f.Name))
		blank := strings.TrimSpace(text) == "" && f.Value.Type() != "string"
		if !ok || blank || f.Annotations[noVariable] != nil || f.Changed || err != nil {
			return
		}
		if cause := f.Value.Set(text); cause != nil {
			err = Usagef("invalid value %q in %s, for --%s: %v", text, envName(f.Name), f.Name, cause)
		}
		f.Changed = true
	})
	return err
}

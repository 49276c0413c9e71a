package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/nodesteward/nodesteward/test/lab/manual"
)

func TestManualListsEveryFlag(t *testing.T) {
	var text strings.Builder
	for _, cmd := range newRootCommand().Commands() {
		fmt.Fprintf(&text, "\n## `nodesteward %s`\n\n%s.\n\n| Flag | Default | Meaning |\n|---|---|---|\n", cmd.Use, cmd.Short)
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			name, value := "`--"+f.Name+"`", "`"+f.DefValue+"`"
			if f.Shorthand != "" {
				name = "`-" + f.Shorthand + "`, " + name
			}
			switch f.DefValue {
			case "", "0", "false", "[]":
				value = ""
			}
			fmt.Fprintf(&text, "| %s | %s | %s |\n", name, value, manual.Cell(f.Usage))
		})
	}
	manual.Check(t, "../../docs/flags.md", text.String())
}

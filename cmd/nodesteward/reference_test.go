package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/nodesteward/nodesteward/test/lab/manual"
)

// statedOnce has the flags that the page's first lines describe for all commands, by their usage text.
var statedOnce = []string{"path of a kubeconfig file", "kubeconfig context to use", "output format: text or json"}

func TestManualListsEveryFlag(t *testing.T) {
	var text strings.Builder
	for _, cmd := range newRootCommand().Commands() {
		fmt.Fprintf(&text, "\n## `nodesteward %s`\n\n%s.\n", cmd.Use, cmd.Short)
		header := "\n| Flag | Default | Meaning |\n|---|---|---|\n"
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			if slices.Contains(statedOnce, f.Usage) {
				return
			}
			name, value := "`--"+f.Name+"`", "`"+f.DefValue+"`"
			if f.Shorthand != "" {
				name = "`-" + f.Shorthand + "`, " + name
			}
			switch f.DefValue {
			case "", "0", "false", "[]":
				value = ""
			}
			fmt.Fprintf(&text, "%s| %s | %s | %s |\n", header, name, value, manual.Cell(f.Usage))
			header = ""
		})
	}
	manual.Check(t, "../../docs/flags.md", text.String())
}

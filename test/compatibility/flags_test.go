package compatibility_test

import (
	"cmp"
	"regexp"
	"strings"
	"testing"

	"github.com/nodesteward/nodesteward/test/lab"
)

var (
	commandLine = regexp.MustCompile(`(?m)^  ([a-z-]+)  +[A-Z]`)
	flagLine    = regexp.MustCompile(`(?m)^ +(?:(-\w), )?(--[\w-]+)(?: (\S+))?  .*?(?:\(default (.*)\))?$`)
)

// commands lists each command and its flags, as the binary's help shows them.
func commands(t *testing.T) (l list) {
	for _, command := range commandLine.FindAllStringSubmatch(help(t), -1) {
		l.add("command %s", command[1])
		for _, match := range flagLine.FindAllStringSubmatch(help(t, command[1]), -1) {
			short, name, kind, value := match[1], match[2], match[3], match[4]
			l.add("flag %s %s = %s %s", command[1], name, cmp.Or(kind, "bool"), value)
			if short != "" {
				l.add("flag %s %s = %s", command[1], short, name)
			}
		}
	}
	return l
}

func help(t *testing.T, command ...string) string {
	result, err := lab.Exec(t.Context(), nil, append(command, "--help")...)
	must(t, err)
	_, usage, found := strings.Cut(result.Stdout, "Usage:")
	if !found {
		t.Fatalf("%v has no help: %s", command, result)
	}
	return usage
}

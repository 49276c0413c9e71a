package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/spf13/pflag"
)

func TestManualNamesOnlyWhatExists(t *testing.T) {
	repository := os.DirFS("../..")
	names := []string{"README.md", "CHANGELOG.md"}
	err := fs.WalkDir(repository, "docs", func(name string, _ fs.DirEntry, err error) error {
		if path.Ext(name) == ".md" {
			names = append(names, name)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	checker := newManualChecker(t, repository)
	for _, name := range names {
		for _, err := range checker.check(name) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestManualCheckFindsMistakes(t *testing.T) {
	block := func(language, code string) string { return "```" + language + "\n" + code + "\n```\n" }
	for _, c := range []struct{ page, want string }{
		{block("sh", "nodesteward evict a"), `no command "evict"`},
		{block("sh", "make build && bin/nodesteward doctor --fix"), "--fix"},
		{block("sh", "nodesteward drain a \\\n  --quickly"), "--quickly"},
		{block("sh", "nodesteward status -x | grep a"), "-x"},
		{block("sh", "nodesteward pause --for soon"), "want a duration"},
		{block("sh", "nodesteward pause --for"), "needs an argument"},
		{block("sh", "A=$(NO_COLOR=1 nodesteward status --wide)"), "--wide"},
		{block("console", "$ nodesteward roll a \\\n  --fast\nDone."), "--fast"},
		{"1. Run this:\n\n   ```sh\n   make deploy\n   ```\n", `no target "deploy"`},
		{"| A |\n|---|\n| `nodesteward resume --now` |\n", "--now"},
		{block("sh", "helm upgrade nodesteward deploy/chart --set surge.enabled=true,surge.wait=1m"), `no value "surge.wait"`},
		{block("sh", "helm install nodesteward deploy/chart --set-string=dryRun.all=x"), `no value "dryRun.all"`},
		{"Add `--set webhooks.enabled=true`.", `no value "webhooks.enabled"`},
		{"[a](gone.md)", "gone.md"},
		{"![a](gone.svg)", "gone.svg"},
		{"[a](other.md#gone)", "#gone"},
		{"# Here\n[a](#there)", "#there"},

		{block("sh", `nodesteward pause --reason "a --b; c" --for "$LONG" # --no`), ""},
		{block("sh", "nodesteward status -o json 2>/dev/null | jq --raw-output ."), ""},
		{block("console", "$ nodesteward version\nnodesteward v1 --x"), ""},
		{block("sh", "kubectl -n nodesteward get pods; make -j2 build RUN=x"), ""},
		{block("sh", `helm install nodesteward deploy/chart --set 'podLabels.a\.b/c=d,tolerations[0].key=e,extraArgs={f,g=h}'`), ""},
		{block("sh", "helm upgrade autoscaler their/chart --set theirs=1"), ""},
		{"`nodesteward pause --for` and `nodesteward history --since TIME`", ""},
		{"[a](other.md#the-nodes---port) [b](other.md#twice-1) [c](../Makefile) [d](https://example.com/gone)", ""},
	} {
		files := fstest.MapFS{
			"docs/page.md":  {Data: []byte(c.page)},
			"docs/other.md": {Data: []byte("# The node's `--port`\n## Twice\n## Twice\n")},
			"Makefile":      {},
		}
		checker := newManualChecker(t, os.DirFS("../.."))
		checker.files = files
		err := errors.Join(checker.check("docs/page.md")...)
		if (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%q gives %v, want %q", c.page, err, c.want)
		}
	}
}

// manualChecker compares pages with the commands, the chart, the Makefile and the files.
type manualChecker struct {
	files   fs.FS
	values  valueSchema
	targets []string
}

// valueSchema is a part of the chart's values.schema.json.
type valueSchema struct {
	Type        json.RawMessage        `json:"type"`
	Ref         string                 `json:"$ref"`
	Properties  map[string]valueSchema `json:"properties"`
	Additional  json.RawMessage        `json:"additionalProperties"`
	Definitions map[string]valueSchema `json:"definitions"`
}

var (
	makeRule = regexp.MustCompile(`(?m)^([a-z][a-z-]*):`)
	// helmList is a list value, whose commas do not separate settings.
	helmList = regexp.MustCompile(`\{[^}]*\}`)
	helmSet  = regexp.MustCompile(`^--set(?:-string|-file)?(?:=(.*))?$`)
)

func newManualChecker(t *testing.T, repository fs.FS) *manualChecker {
	t.Helper()
	read := func(name string) []byte {
		content, err := fs.ReadFile(repository, name)
		if err != nil {
			t.Fatal(err)
		}
		return content
	}
	c := &manualChecker{files: repository}
	included, err := fs.Glob(repository, "make/*.mk")
	if err := errors.Join(err, json.Unmarshal(read("deploy/chart/values.schema.json"), &c.values)); err != nil {
		t.Fatal(err)
	}
	for _, name := range append(included, "Makefile") {
		for _, rule := range makeRule.FindAllSubmatch(read(name), -1) {
			c.targets = append(c.targets, string(rule[1]))
		}
	}
	return c
}

func (c *manualChecker) check(name string) (mistakes []error) {
	page, err := readPage(c.files, name)
	if err != nil {
		return []error{err}
	}
	for _, command := range page.commands {
		if err := c.checkCommand(command); err != nil {
			mistakes = append(mistakes, fmt.Errorf("%s: %w", strings.Join(command.words, " "), err))
		}
	}
	for _, link := range page.links {
		if err := c.checkLink(name, link); err != nil {
			mistakes = append(mistakes, fmt.Errorf("the link to %s: %w", link, err))
		}
	}
	return mistakes
}

func (c *manualChecker) checkCommand(command pageCommand) error {
	switch program, args := command.words[0], command.words[1:]; {
	case path.Base(program) == "nodesteward":
		return checkOwnCommand(args, command.inline)
	case program == "make":
		for _, arg := range args {
			if !strings.HasPrefix(arg, "-") && !strings.Contains(arg, "=") && !slices.Contains(c.targets, arg) {
				return fmt.Errorf("the Makefile has no target %q", arg)
			}
		}
	case program == "helm" && slices.Contains(args, "nodesteward"), command.inline && helmSet.MatchString(program):
		return c.checkSettings(command.words)
	}
	return nil
}

// checkOwnCommand parses the flags as the binary does. A sentence may leave a flag's value out, or give a placeholder.
func checkOwnCommand(args []string, inline bool) error {
	cmd, args, err := newRootCommand().Find(args)
	if err != nil {
		return err
	}
	cmd.InitDefaultHelpFlag()
	flags := cmd.Flags()
	err = flags.ParseAll(args, func(flag *pflag.Flag, value string) error {
		if inline || strings.Contains(value, "$") {
			return nil
		}
		return flags.Set(flag.Name, value)
	})
	if !cmd.HasParent() && flags.NArg() > 0 {
		return fmt.Errorf("there is no command %q", flags.Arg(0))
	}
	if _, noValue := errors.AsType[*pflag.ValueRequiredError](err); noValue && inline {
		return nil
	}
	return err
}

func (c *manualChecker) checkSettings(words []string) error {
	for i, word := range words {
		match := helmSet.FindStringSubmatch(word)
		if match == nil {
			continue
		}
		settings := match[1]
		if settings == "" && i+1 < len(words) {
			settings = words[i+1]
		}
		// Helm takes an escaped dot or comma as text.
		settings = strings.NewReplacer(`\.`, "_", `\,`, "_").Replace(helmList.ReplaceAllString(settings, ""))
		for setting := range strings.SplitSeq(settings, ",") {
			if key, _, _ := strings.Cut(setting, "="); key != "" && !c.hasValue(key) {
				return fmt.Errorf("the chart has no value %q", key)
			}
		}
	}
	return nil
}

func (c *manualChecker) hasValue(key string) bool {
	key, _, _ = strings.Cut(key, "[")
	schema := c.values
	for part := range strings.SplitSeq(key, ".") {
		if schema.Ref != "" {
			schema = c.values.Definitions[path.Base(schema.Ref)]
		}
		next, listed := schema.Properties[part]
		if !listed {
			// A map such as podLabels takes any key.
			return strings.Contains(string(schema.Type), `"object"`) && string(schema.Additional) != "false"
		}
		schema = next
	}
	return true
}

func (c *manualChecker) checkLink(from, link string) error {
	target, err := url.Parse(link)
	if err != nil || target.IsAbs() {
		return err
	}
	name := from
	if target.Path != "" {
		name = path.Join(path.Dir(from), target.Path)
	}
	if target.Fragment == "" || path.Ext(name) != ".md" {
		_, err := fs.Stat(c.files, name)
		return err
	}
	page, err := readPage(c.files, name)
	if err == nil && !slices.Contains(page.anchors, target.Fragment) {
		return fmt.Errorf("%s has no such heading", name)
	}
	return err
}

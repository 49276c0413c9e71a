package notify

import (
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"
)

func render(t *testing.T, template string, isJSON bool, m Message) string {
	t.Helper()
	r, err := newRenderer(template, isJSON)
	if err != nil {
		t.Fatal(err)
	}
	body, err := r.render(m)
	if err != nil {
		t.Fatalf("%s: %v", template, err)
	}
	return string(body)
}

func renderText(t *testing.T, template string, m Message) string {
	t.Helper()
	var fields map[string]string
	body := render(t, template, true, m)
	if err := json.Unmarshal([]byte(body), &fields); err != nil || len(fields) != 1 {
		t.Fatalf("%s gives %s: %v", template, body, err)
	}
	return fields["text"]
}

func TestDefaultMessages(t *testing.T) {
	m := Message{
		Phase: Started, NodeName: "a", InstanceID: "i-1", Cause: "spot", Action: "retire", Description: "<https://x|y> & z",
		Deadline: time.Date(2031, 3, 4, 10, 2, 0, 0, time.UTC),
	}
	want := "Node a (i-1) is draining: spot, retire, deadline 2031-03-04 10:02:00 UTC. &lt;https://x|y&gt; &amp; z"
	if got := renderText(t, defaultTemplate, m); got != want {
		t.Errorf("got %q", got)
	}
	m = Message{Phase: Finished, NodeName: "a", Cause: "request", Outcome: "gave-up", Reason: "held by db", Evicted: 3, PodsLeft: 1}
	want = "Node a finished its request drain: gave-up. Pods: 3 evicted, 0 overridden, 1 left. held by db"
	if got := renderText(t, defaultTemplate, m); got != want {
		t.Errorf("got %q", got)
	}
}

func TestDefaultMessageNamesTheWorkloadsThatWereHurt(t *testing.T) {
	m := Message{Phase: Finished, NodeName: "a", Cause: "spot", Outcome: "drained", Evicted: 1, Overridden: 1}
	m.Hurt = []string{"StatefulSet shop/db (grace cut from 600s to 100s)", "Deployment shop/<!channel> (budget overridden)"}
	want := "Node a finished its spot drain: drained. Pods: 1 evicted, 1 overridden, 0 left. " +
		"Hurt: StatefulSet shop/db (grace cut from 600s to 100s); Deployment shop/&lt;\u200b!channel&gt; (budget overridden)."
	if got := renderText(t, defaultTemplate, m); got != want {
		t.Errorf("got %q", got)
	}
	m.Hurt = strings.Split("abcdefghijkl", "")
	if got := renderText(t, defaultTemplate, m); !strings.HasSuffix(got, "i; j; and 2 more.") || m.Hurt[10] != "k" {
		t.Errorf("got %q, and the caller's list is %v", got, m.Hurt)
	}
}

func TestFieldsOfOlderTemplates(t *testing.T) {
	got := render(t, `{{ .Kind }} {{ .Monitor }} {{ .AccountId }} {{ .Pods | join "," }} {{ .NodeLabels.zone }}{{ .NodeLabels.none }} {{ .InProgress }} {{ .Reason }}`, false,
		Message{Phase: Started, Cause: "spot", AccountId: "1", Pods: []string{"a", "b"}, NodeLabels: map[string]string{"zone": "z"}, Reason: `"x"`})
	if want := `SPOT_ITN SPOT_ITN_MONITOR 1 a,b z true "x"`; got != want {
		t.Errorf("got %q", got)
	}
}

func TestValuesOutsideAStringAreJSON(t *testing.T) {
	got := render(t, `[{{ .Evicted }},{{ .IsManaged }},{{ .Pods }},{{ toJson .Pods }},{{ .Reason }},"\"{{ toJson .Pods }}"]`, true,
		Message{Evicted: 2, Pods: []string{"a"}, Reason: "[1]"})
	if want := `[2,false,["a"],["a"],"[1]","\"[\"a\"]"]`; got != want {
		t.Errorf("got %s", got)
	}
}

func TestNobodyIsPinged(t *testing.T) {
	got := renderText(t, `{"text": "<!here> {{ .Description }}"}`, Message{Description: "<!channel> <@U1> @everyone (@here) ops@example.com"})
	if want := "<!here> <\u200b!channel> <\u200b@U1> @\u200beveryone (@\u200bhere) ops@example.com"; got != want {
		t.Errorf("got %q", got)
	}
}

func FuzzTextStaysText(f *testing.F) {
	for _, seed := range []string{`", "channel": "#all`, "a\\", "line\nbreak\x1b[2J", `{"a": 1}`, "{{ .Region }}", strings.Repeat("€", maxText)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		m := Message{Description: strings.ToValidUTF8(text, "?")}
		for _, template := range []string{
			`{"text": "{{ .Description }}"}`,
			`{"text": {{ toJson .Description }}}`,
			`{"text": {{ .Description | quote }}}`,
			`{"text": {{ printf "%q" .Description }}}`,
			`{{ define "d" }}{{ $d := .Description }}{{ range list 1 }}{{ if false }}{{ else }}{{ $d }}{{ end }}{{ end }}{{ end }}{"text": "{{ template "d" . }}"}`,
		} {
			if got, want := renderText(t, template, m), m.sanitized().Description; got != want {
				t.Errorf("%s gives %q, want %q", template, got, want)
			}
		}
	})
}

func TestFunctionsThatTheManualCallsMissingDoNotParse(t *testing.T) {
	page, err := os.ReadFile("../../docs/tasks/switch.md")
	if err != nil {
		t.Fatal(err)
	}
	_, table, _ := strings.Cut(string(page), "| Missing functions |")
	names := regexp.MustCompile("`(\\w+)`").FindAllStringSubmatch(table, -1)
	// Sprig 3.3.0 has 45 functions that slim-sprig 3.0.0 lacks, and the agent takes out 3 more.
	if len(names) != 48 {
		t.Errorf("the manual lists %d functions", len(names))
	}
	for _, name := range names {
		if _, err := newRenderer("{{ "+name[1]+" }}", false); err == nil || !strings.Contains(err.Error(), "not defined") {
			t.Errorf("%s gives %v", name[1], err)
		}
	}
}

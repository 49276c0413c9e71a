package notify

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"text/template"
	"text/template/parse"

	sprig "github.com/go-task/slim-sprig/v3"
)

const maxBody = 256 << 10

const defaultTemplate = `{"text": "Node {{ .NodeName }}{{ with .InstanceID }} ({{ . }}){{ end }}
{{- if eq .Phase "started" }} is draining: {{ .Cause }}, {{ .Action }}
  {{- if not .Deadline.IsZero }}, deadline {{ .Deadline.UTC.Format "2006-01-02 15:04:05 MST" }}{{ end }}.
  {{- with .Description }} {{ slack . }}{{ end }}
{{- else }} finished its {{ .Cause }} drain: {{ .Outcome }}.
  {{- " " }}Pods: {{ .Evicted }} evicted, {{ .Overridden }} overridden, {{ .PodsLeft }} left.
  {{- with .Hurt }} Hurt: {{ slack (join "; " .) }}.{{ end }}
  {{- with .Reason }} {{ slack . }}{{ end }}
{{- end }}"}`

// The functions that are appended to the actions of a JSON template.
const (
	escapeText = "_escapeText"
	escapeJSON = "_escapeJSON"
)

// renderer turns a Message into a request's body.
type renderer struct {
	template *template.Template
	isJSON   bool
}

func newRenderer(text string, isJSON bool) (renderer, error) {
	functions := sprig.TxtFuncMap()
	// The environment holds credentials, and a look-up could hang.
	for _, name := range []string{"env", "expandenv", "getHostByName"} {
		delete(functions, name)
	}
	functions["slack"] = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;").Replace
	t, err := template.New("message").Option("missingkey=zero").Funcs(functions).Parse(text)
	if err != nil {
		return renderer{}, err
	}
	if isJSON {
		for _, defined := range t.Templates() {
			if defined.Tree != nil {
				escapeActions(defined.Root)
			}
		}
	}
	return renderer{t, isJSON}, nil
}

// escapeActions pipes everything that a template prints through an escaper, as html/template does.
func escapeActions(list *parse.ListNode) {
	if list == nil {
		return
	}
	for _, node := range list.Nodes {
		var branch parse.BranchNode
		switch n := node.(type) {
		case *parse.IfNode:
			branch = n.BranchNode
		case *parse.RangeNode:
			branch = n.BranchNode
		case *parse.WithNode:
			branch = n.BranchNode
		case *parse.ActionNode:
			if len(n.Pipe.Decl) == 0 {
				escaper := parse.NewIdentifier(escaperFor(n.Pipe)).SetPos(n.Pos)
				n.Pipe.Cmds = append(n.Pipe.Cmds, &parse.CommandNode{NodeType: parse.NodeCommand, Pos: n.Pos, Args: []parse.Node{escaper}})
			}
		}
		escapeActions(branch.List)
		escapeActions(branch.ElseList)
	}
}

func escaperFor(pipe *parse.PipeNode) string {
	switch pipe.Cmds[len(pipe.Cmds)-1].Args[0].String() {
	case "toJson", "toPrettyJson", "toRawJson", "mustToJson", "mustToPrettyJson", "mustToRawJson":
		return escapeJSON
	}
	return escapeText
}

func (r renderer) render(m Message) ([]byte, error) {
	t, err := r.template.Clone()
	if err != nil {
		return nil, err
	}
	var out body
	if err := t.Funcs(template.FuncMap{escapeText: out.escapeText, escapeJSON: out.escapeJSON}).Execute(&out, m.sanitized()); err != nil {
		return nil, err
	}
	if r.isJSON {
		if err := json.Unmarshal(out.text.Bytes(), new(json.RawMessage)); err != nil {
			return nil, fmt.Errorf(`the result is not JSON: %w; for another format, name it with --notify-header "Content-Type: ..."`, err)
		}
	}
	return out.text.Bytes(), nil
}

// body collects a template's output, and knows whether that ends inside a JSON string.
type body struct {
	text              bytes.Buffer
	inString, escaped bool
}

func (b *body) Write(p []byte) (int, error) {
	if b.text.Len()+len(p) > maxBody {
		return 0, errors.New("the result is over 256 KiB")
	}
	for _, c := range p {
		switch {
		case b.escaped:
			b.escaped = false
		case c == '\\':
			b.escaped = b.inString
		case c == '"':
			b.inString = !b.inString
		}
	}
	return b.text.Write(p)
}

// escapeText prints a value as part of the string that is open, or else as one JSON value.
func (b *body) escapeText(value any) (string, error) {
	if b.inString {
		quoted, err := json.Marshal(fmt.Sprint(value))
		if err != nil {
			return "", err
		}
		return string(quoted[1 : len(quoted)-1]), nil
	}
	// quote and printf "%q" use Go's escapes, not all of which are JSON's.
	if text, ok := value.(string); ok && strings.HasPrefix(text, `"`) {
		if plain, err := strconv.Unquote(text); err == nil {
			value = plain
		}
	}
	encoded, err := json.Marshal(value)
	return string(encoded), err
}

// escapeJSON prints what the template has encoded itself.
func (b *body) escapeJSON(encoded string) (string, error) {
	if b.inString {
		return b.escapeText(encoded)
	}
	return encoded, nil
}

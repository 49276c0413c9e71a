package node

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

const (
	cordonPath = "/spec/unschedulable"
	null       = "null"
)

// nodeFields maps the JSON pointer of each field that a Client may write to its value, as JSON.
type nodeFields map[string]string

var escapePointer = strings.NewReplacer("~", "~0", "/", "~1")

func fieldsOf(n *corev1.Node) nodeFields {
	f := nodeFields{}
	if n.UID != "" {
		f["/metadata/uid"] = toJSON(n.UID)
	}
	if n.Spec.Unschedulable {
		f[cordonPath] = "true"
	}
	if len(n.Spec.Taints) > 0 {
		f["/spec/taints"] = toJSON(n.Spec.Taints)
	}
	for path, entries := range map[string]map[string]string{"/metadata/labels": n.Labels, "/metadata/annotations": n.Annotations} {
		for key, value := range entries {
			f[path] = "{}" // a key can be added only to a map that exists
			f[path+"/"+escapePointer.Replace(key)] = toJSON(value)
		}
	}
	return f
}

func toJSON[T any](value T) string {
	text, _ := json.Marshal(value) // strings and taints always encode
	return string(text)
}

// nodePatch is a JSON patch that tests the fields that it changes, and not the Node's resource version.
// A busy Node changes faster than a slow API server answers, so that version would never match.
type nodePatch struct {
	// An empty value is a field that is absent.
	expected, changes nodeFields
}

func difference(current, wanted *corev1.Node) nodePatch {
	old, fresh := fieldsOf(current), fieldsOf(wanted)
	// Whose cordon it is depends on whether there is one, so every patch tests that.
	p := nodePatch{expected: nodeFields{"/metadata/uid": old["/metadata/uid"], cordonPath: old[cordonPath]}, changes: nodeFields{}}
	for _, fields := range []nodeFields{old, fresh} {
		for path := range fields {
			if emptied := old[path] == "{}"; old[path] != fresh[path] && !emptied {
				p.expected[path], p.changes[path] = old[path], fresh[path]
			}
		}
	}
	return p
}

func (p nodePatch) appliesTo(n *corev1.Node) bool {
	fields := fieldsOf(n)
	for path, value := range p.expected {
		if fields[path] != value {
			return false
		}
	}
	return true
}

type operation struct {
	Op    string          `json:"op"`
	Path  string          `json:"path"`
	Value json.RawMessage `json:"value,omitempty"`
}

// operations are sorted by path, so that a map is made before its keys. The API server takes a test for null as one for absence.
func (p nodePatch) operations() (list []operation) {
	for _, path := range slices.Sorted(maps.Keys(p.expected)) {
		list = append(list, operation{"test", path, json.RawMessage(cmp.Or(p.expected[path], null))})
		if value, changes := p.changes[path]; changes && value == "" {
			list = append(list, operation{Op: "remove", Path: path})
		} else if changes {
			list = append(list, operation{"add", path, json.RawMessage(value)})
		}
	}
	return list
}

package lab

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"slices"
	"time"
)

// Only service accounts are logged, which leaves out the control plane and the lab itself.
const auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- {level: Metadata, userGroups: ["system:serviceaccounts"]}
- {level: None}
`

// Request is one call that an agent made, as the API server's audit log has it.
type Request struct {
	At   time.Time
	Verb string
	// Resource includes the subresource, as in "pods/eviction".
	Resource, Namespace, Name    string
	LabelSelector, FieldSelector string
	Code                         int
}

// IsWrite reports whether the request could change something.
func (r Request) IsWrite() bool { return !slices.Contains([]string{"get", "list", "watch"}, r.Verb) }

func (r Request) String() string {
	return fmt.Sprintf("%s %s %s/%s: %d", r.Verb, r.Resource, r.Namespace, r.Name, r.Code)
}

type auditEvent struct {
	Stage, Verb, RequestURI  string
	RequestReceivedTimestamp time.Time
	User                     struct{ Extra map[string][]string }
	ObjectRef                struct{ Resource, Subresource, Namespace, Name string }
	ResponseStatus           struct{ Code int }
}

// Requests returns the answered calls of every agent that has run on the node, oldest first.
func (n *Node) Requests() ([]Request, error) {
	log, err := os.ReadFile(n.cluster.path("audit.log"))
	if err != nil {
		return nil, err
	}
	var requests []Request
	for line := range bytes.Lines(log) {
		if !bytes.HasSuffix(line, []byte("\n")) || !bytes.Contains(line, []byte(n.Name)) {
			continue
		}
		var event auditEvent
		if err := json.Unmarshal(line, &event); err != nil {
			return nil, fmt.Errorf("read the audit log: %w", err)
		}
		// A watch is logged when it starts and again when it ends.
		endOfWatch := event.Verb == "watch" && event.Stage == "ResponseComplete"
		if endOfWatch || !slices.Contains(event.User.Extra["authentication.kubernetes.io/node-name"], n.Name) {
			continue
		}
		object := event.ObjectRef
		if object.Subresource != "" {
			object.Resource += "/" + object.Subresource
		}
		uri, err := url.ParseRequestURI(event.RequestURI)
		if err != nil {
			return nil, fmt.Errorf("read the audit log: %w", err)
		}
		requests = append(requests, Request{
			At: event.RequestReceivedTimestamp, Verb: event.Verb, Code: event.ResponseStatus.Code,
			Resource: object.Resource, Namespace: object.Namespace, Name: object.Name,
			LabelSelector: uri.Query().Get("labelSelector"), FieldSelector: uri.Query().Get("fieldSelector"),
		})
	}
	slices.SortStableFunc(requests, func(a, b Request) int { return a.At.Compare(b.At) })
	return requests, nil
}

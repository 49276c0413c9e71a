package notify

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
)

// The phases of a drain that are announced.
const (
	Started  = "started"
	Finished = "finished"
)

const (
	// maxText bounds each piece of free text, in bytes.
	maxText = 2000
	// maxHurt is how many workloads a message names.
	maxHurt = 10
)

// Message is what a template sees. From EventID on, the names are those of
// aws-node-termination-handler, so that its templates go on working.
type Message struct {
	Phase    string
	Outcome  string // empty until it has finished
	Reason   string // why the outcome is not "drained"
	Action   string
	Cause    string
	Deadline time.Time // zero if there is none

	Evicted, Overridden, PodsLeft int
	// Hurt has an entry for each workload that lost grace, its budget's protection or a promise.
	Hurt []string

	EventID              string
	Description          string
	State                string
	AutoScalingGroupName string
	NodeName             string
	NodeLabels           map[string]string
	Pods                 []string
	InstanceID           string
	ProviderID           string
	InstanceType         string
	IsManaged            bool
	StartTime            time.Time
	EndTime              time.Time

	AccountId         string // the spelling that existing templates use
	InstanceLifeCycle string
	PublicHostname    string
	PublicIP          string
	LocalHostname     string
	LocalIP           string
	AvailabilityZone  string
	Region            string
}

// Kind is the cause as aws-node-termination-handler spells it.
func (m Message) Kind() string {
	switch m.Cause {
	case "spot":
		return "SPOT_ITN"
	case "maintenance":
		return "SCHEDULED_EVENT"
	case "rebalance":
		return "REBALANCE_RECOMMENDATION"
	case "asg":
		return "ASG_LIFECYCLE"
	}
	return strings.ToUpper(m.Cause)
}

// Monitor names the source of the notice.
func (m Message) Monitor() string { return m.Kind() + "_MONITOR" }

// InProgress reports whether the drain is under way.
func (m Message) InProgress() bool { return m.Phase == Started }

// NodeProcessed reports whether the drain is over.
func (m Message) NodeProcessed() bool { return m.Phase == Finished }

// mention matches the start of a ping: Slack's <!channel> and <@U123>, and the @name of other chats.
var mention = regexp.MustCompile(`<[!@#]|\B@\w`)

// sanitized returns the message with its free text truncated, and its mentions broken so that they ping nobody.
func (m Message) sanitized() Message {
	texts := []*string{&m.Reason, &m.Description, &m.EventID, &m.State}
	m.Hurt = slices.Clone(m.Hurt)
	if len(m.Hurt) > maxHurt {
		m.Hurt = append(m.Hurt[:maxHurt], fmt.Sprintf("and %d more", len(m.Hurt)-maxHurt))
	}
	for i := range m.Hurt {
		texts = append(texts, &m.Hurt[i])
	}
	for _, text := range texts {
		if len(*text) > maxText {
			*text = strings.ToValidUTF8((*text)[:maxText], "") + "…"
		}
		*text = mention.ReplaceAllStringFunc(*text, func(start string) string {
			const zeroWidthSpace = "\u200b"
			return start[:1] + zeroWidthSpace + start[1:]
		})
	}
	return m
}

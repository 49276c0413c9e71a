package departure

import (
	"encoding/json"
	"time"
)

// Hold is the part of a surge's mark that keeps other tools from evicting the pod. The zero value holds nothing.
type Hold struct {
	// Until is when the webhook stops refusing their evictions.
	Until time.Time `json:"holdUntil,omitzero"`
	// DoNotDisrupt is the value that the agent gave Karpenter's annotation, if it set that.
	DoNotDisrupt string `json:"doNotDisrupt,omitempty"`
}

// ReadHold takes a pod's annotations. A mark that cannot be read holds nothing.
func ReadHold(annotations map[string]string) Hold {
	var hold Hold
	if json.Unmarshal([]byte(annotations[SurgeAnnotation]), &hold) != nil {
		return Hold{}
	}
	return hold
}

// UsersDoNotDisrupt returns the value of Karpenter's annotation on a pod, unless it is the agent's own.
func UsersDoNotDisrupt(annotations map[string]string) (value string, found bool) {
	value, found = annotations[DoNotDisruptAnnotation]
	if value != "" && value == ReadHold(annotations).DoNotDisrupt {
		return "", false
	}
	return value, found
}

package lifespan

import (
	"encoding/json"
	"testing"
)

// Nodes in the field carry this form. It is never edited.
const frozenV1WithInstance = `{"version":1,"mode":"report","born":"2031-03-01T00:00:00Z","ends":"2031-03-15T00:00:00Z",` +
	`"policy":{"taintKey":"example.com/left","requestLabel":"example.com/wanted","maxDays":14,"maxRequestDays":7},` +
	`"own":{},"instanceID":"4520031799277581759"}`

func TestFrozenStateWithItsMachine(t *testing.T) {
	state, err := Read(nodeWith(frozenV1WithInstance))
	if text, _ := json.Marshal(state); err != nil || string(text) != frozenV1WithInstance {
		t.Errorf("written back as %s (%v)", text, err)
	}
}

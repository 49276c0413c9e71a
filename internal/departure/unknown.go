package departure

import (
	"bytes"
	"encoding/json"
	"slices"
)

// KeepUnknown returns fresh with the fields of stored that D does not have. A newer release may have
// added them, and finds them again after a rollback is over. Both are JSON documents of type D.
func KeepUnknown[D any](stored, fresh string) string {
	var doc D
	if json.Unmarshal([]byte(stored), &doc) != nil {
		return fresh
	}
	known, err := json.Marshal(&doc)
	if err != nil || string(known) == stored {
		return fresh
	}
	return string(addUnknown([]byte(stored), known, []byte(fresh)))
}

// addUnknown adds to fresh what is in stored and not in known. In a list, only unchanged items keep theirs.
func addUnknown(stored, known, fresh json.RawMessage) json.RawMessage {
	var result []byte
	if all, ok := parseAll[map[string]json.RawMessage](stored, known, fresh); ok {
		fields := map[string]json.RawMessage{}
		for key, value := range all[0] {
			if all[1][key] != nil || all[2][key] != nil {
				value = addUnknown(value, all[1][key], all[2][key])
			}
			if value != nil {
				fields[key] = value
			}
		}
		for key, value := range all[2] {
			if fields[key] == nil {
				fields[key] = value
			}
		}
		if len(fields) == 0 {
			return fresh
		}
		result, _ = json.Marshal(fields)
		return result
	}
	if all, ok := parseAll[[]json.RawMessage](stored, known, fresh); ok && fresh != nil && len(all[0]) == len(all[1]) {
		for i, item := range all[2] {
			if at := slices.IndexFunc(all[1], func(old json.RawMessage) bool { return bytes.Equal(old, item) }); at >= 0 {
				all[2][i] = all[0][at]
			}
		}
		result, _ = json.Marshal(all[2])
		return result
	}
	return fresh
}

// parseAll reports whether every document that is present is a T.
func parseAll[T any](documents ...json.RawMessage) ([]T, bool) {
	values := make([]T, len(documents))
	for i, document := range documents {
		if document != nil && json.Unmarshal(document, &values[i]) != nil {
			return nil, false
		}
	}
	return values, true
}

package compatibility_test

import (
	"encoding/json"
	"testing"

	"sigs.k8s.io/yaml"
)

// schema is the part of a JSON schema that says which values the chart accepts.
type schema struct {
	Properties map[string]schema
	Enum       []json.RawMessage
}

// chartValues lists the chart's values with their defaults, and what its schema accepts.
func chartValues(t *testing.T) (l list) {
	defaults, err := yaml.YAMLToJSON([]byte(readFile(t, "../../deploy/chart/values.yaml")))
	must(t, err)
	l.addDefaults("", defaults)
	var accepted schema
	must(t, json.Unmarshal([]byte(readFile(t, "../../deploy/chart/values.schema.json")), &accepted))
	l.addSchema("", accepted)
	return l
}

func (l *list) addDefaults(path string, value json.RawMessage) {
	var fields map[string]json.RawMessage
	if json.Unmarshal(value, &fields) != nil || len(fields) == 0 {
		l.add("chart-default %s = %s", path, value)
	}
	for name, field := range fields {
		l.addDefaults(path+"."+name, field)
	}
}

func (l *list) addSchema(path string, s schema) {
	for _, choice := range s.Enum {
		l.add("chart-schema %s accepts %s", path, choice)
	}
	for name, property := range s.Properties {
		l.add("chart-schema %s.%s", path, name)
		l.addSchema(path+"."+name, property)
	}
}

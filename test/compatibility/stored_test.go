package compatibility_test

import (
	"cmp"
	"go/types"
	"reflect"
	"strings"
	"testing"
)

// The Go types behind what is stored. A type may be renamed here; the word before it is in the frozen list.
var (
	documents = map[string]string{
		"departure": "departure.Record", "history": "departure.Past", "request": "departure.Request", "agent": "departure.Report",
		"lifespan": "lifespan.State", "handed-over": "fleet.handOver", "replacements": "fleet.replacements",
	}
	enumerations = map[string]string{
		"step": "departure.Step", "step-state": "departure.StepState", "outcome": "departure.Outcome",
		"source": "departure.Source", "waiting": "departure.Wait",
	}
)

// storedKeys lists the JSON keys of each annotation that holds a document.
func (s source) storedKeys(t *testing.T) (l list) {
	for annotation, name := range documents {
		document := s.findType(name)
		if document == nil {
			t.Fatalf("there is no type %s: if it was renamed, give its new name in documents", name)
		}
		l.addKeys(annotation, document)
	}
	return l
}

func (s source) findType(name string) types.Type {
	for _, pkg := range s {
		if local, ok := strings.CutPrefix(name, pkg.Name+"."); ok && pkg.Types.Scope().Lookup(local) != nil {
			return pkg.Types.Scope().Lookup(local).Type()
		}
	}
	return nil
}

func (l *list) addKeys(path string, t types.Type) {
	switch t := t.Underlying().(type) {
	case *types.Struct:
		for i := range t.NumFields() {
			field := t.Field(i)
			key, _, _ := strings.Cut(reflect.StructTag(t.Tag(i)).Get("json"), ",")
			if field.Embedded() && key == "" {
				l.addKeys(path, field.Type())
			} else if field.Exported() && key != "-" {
				name := path + "." + cmp.Or(key, field.Name())
				l.add("json %s", name)
				l.addKeys(name, field.Type())
			}
		}
	case *types.Pointer:
		l.addKeys(path, t.Elem())
	case interface{ Elem() types.Type }: // a slice or a map
		l.addKeys(path+"[]", t.Elem())
	}
}

// storedValues lists the names of the steps, and the other words that a record holds.
func (s source) storedValues() (l list) {
	for _, pkg := range s {
		for _, object := range pkg.TypesInfo.Defs {
			if value, ok := object.(*types.Const); ok {
				for kind, name := range enumerations {
					if shortName(value.Type()) == name {
						l.add("%s %s", kind, value.Val().ExactString())
					}
				}
			}
		}
	}
	return l
}

package compatibility_test

import (
	"fmt"
	"go/types"
	"slices"
	"strings"
)

// isPublic holds for the packages that the manual offers to other programs.
func isPublic(object types.Object) bool {
	return object.Exported() && slices.Contains([]string{"agent", "imds", "cgroup"}, strings.TrimPrefix(object.Pkg().Path(), module))
}

// exportedNames lists what a program in another module can name, with its type.
func (s source) exportedNames() (l list) {
	for _, pkg := range s {
		for _, name := range pkg.Types.Scope().Names() {
			if object := pkg.Types.Scope().Lookup(name); isPublic(object) {
				l.addObject(pkg.Name+"."+name, object)
			}
		}
	}
	return l
}

func (l *list) addObject(path string, object types.Object) {
	switch object := object.(type) {
	case *types.Const:
		l.add("go %s = %s %s", path, describe(object.Type()), object.Val().ExactString())
	case *types.TypeName:
		l.add("go %s = %s", path, describe(object.Type().Underlying()))
		l.addFields(path, object.Type())
		for method := range types.NewMethodSet(types.NewPointer(object.Type())).Methods() {
			if method.Obj().Exported() && isCallable(method.Type().(*types.Signature)) {
				l.add("go %s.%s = %s", path, method.Obj().Name(), describe(method.Type()))
			}
		}
	default:
		l.add("go %s = %s", path, describe(object.Type()))
	}
}

// isCallable is false for a method that an alias shows, but whose arguments no other module can make.
func isCallable(method *types.Signature) bool {
	for parameter := range method.Params().Variables() {
		named, ok := types.Unalias(parameter.Type()).(*types.Named)
		if ok && len(fieldsOf(named)) > 0 && !isPublic(named.Obj()) {
			return false
		}
	}
	return true
}

// addFields follows nested structs, because a caller can set config.Policy.ASGHook without naming the type of Policy.
func (l *list) addFields(path string, t types.Type) {
	for _, field := range fieldsOf(t) {
		name := path + "." + field.Name()
		if len(fieldsOf(field.Type())) == 0 {
			l.add("go %s = %s", name, describe(field.Type()))
			continue
		}
		l.add("go %s = struct", name)
		if !field.Embedded() {
			l.addFields(name, field.Type())
		}
	}
}

// describe writes a type without the names that no caller can use: those of parameters and of internal types.
func describe(t types.Type) string {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		if !isForeign(t) && !isPublic(t.Obj()) {
			return describe(t.Underlying())
		}
	case *types.Pointer:
		return "*" + describe(t.Elem())
	case *types.Slice:
		return "[]" + describe(t.Elem())
	case *types.Map:
		return "map[" + describe(t.Key()) + "]" + describe(t.Elem())
	case *types.Signature:
		parameters := describeAll(t.Params())
		if t.Variadic() {
			parameters += "..."
		}
		return strings.TrimSuffix(fmt.Sprintf("func(%s) (%s)", parameters, describeAll(t.Results())), " ()")
	case *types.Struct:
		return "struct"
	case *types.Interface:
		return "interface"
	}
	return shortName(t)
}

func describeAll(tuple *types.Tuple) string {
	var all []string
	for variable := range tuple.Variables() {
		all = append(all, describe(variable.Type()))
	}
	return strings.Join(all, ", ")
}

// fieldsOf returns the exported fields of a struct of this module, with those that embedding promotes.
func fieldsOf(t types.Type) (fields []*types.Var) {
	if structure, ok := t.Underlying().(*types.Struct); ok && !isForeign(t) {
		for field := range structure.Fields() {
			if field.Exported() {
				fields = append(fields, field)
			}
			if field.Embedded() {
				fields = append(fields, fieldsOf(field.Type())...)
			}
		}
	}
	return fields
}

func isForeign(t types.Type) bool {
	named, ok := types.Unalias(t).(*types.Named)
	return ok && (named.Obj().Pkg() == nil || !strings.HasPrefix(named.Obj().Pkg().Path(), module))
}

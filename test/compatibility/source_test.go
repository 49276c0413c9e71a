package compatibility_test

import (
	"go/constant"
	"go/types"
	"regexp"
	"slices"
	"testing"

	"golang.org/x/tools/go/packages"
)

const module = "github.com/nodesteward/nodesteward/"

// source is the product's packages, type-checked. Nothing that reads it depends on the folder that an internal package is in.
type source []*packages.Package

func loadSource(t *testing.T) source {
	mode := packages.NeedName | packages.NeedTypes | packages.NeedSyntax | packages.NeedTypesInfo
	loaded, err := packages.Load(&packages.Config{Mode: mode, Dir: "../.."},
		"./agent", "./drain", "./imds", "./cgroup", "./cmd/nodesteward", "./internal/...")
	must(t, err)
	if packages.PrintErrors(loaded) > 0 {
		t.Fatal("the product does not compile")
	}
	return loaded
}

// constants returns the first group of the pattern, from each constant string in the source that matches it.
func (s source) constants(pattern string) (found []string) {
	wanted := regexp.MustCompile(pattern)
	for _, pkg := range s {
		for _, expression := range pkg.TypesInfo.Types {
			if value := expression.Value; value != nil && value.Kind() == constant.String {
				if match := wanted.FindStringSubmatch(constant.StringVal(value)); match != nil {
					found = append(found, match[1])
				}
			}
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// routePaths returns the paths that might be served. The running binary says which are.
func (s source) routePaths() []string { return s.constants(`^[A-Z]+ (/\S*)$`) }

// objectKeys lists the keys of labels, annotations and taints: the product's own, and those that it shares with other controllers.
func (s source) objectKeys() (l list) {
	const domains = `nodesteward\.dev|karpenter\.sh|[\w.-]*cluster-autoscaler\.kubernetes\.io`
	for _, key := range s.constants(`^((?:` + domains + `)/[\w.-]+|node\.kubernetes\.io/exclude-[\w-]+)$`) {
		l.add("key %s", key)
	}
	return l
}

// shortName is a type's name with its package's, such as "departure.Record".
func shortName(t types.Type) string {
	return types.TypeString(types.Unalias(t), (*types.Package).Name)
}

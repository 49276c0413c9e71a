package cli

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Name is a pod or a workload as a person names it: [NAMESPACE/][KIND/]NAME.
type Name struct {
	// Prefixes are a namespace, a kind, or both. With only one, the object that is tried decides which it is.
	Prefixes []string
	Name     string
}

var namePart = regexp.MustCompile(`^[a-z0-9][-a-z0-9._:]*$`)

// ParseName takes any letter case, and all that kubectl prints.
func ParseName(text string) (Name, error) {
	parts := strings.Split(strings.ToLower(strings.TrimSpace(text)), "/")
	if len(parts) > 3 || slices.ContainsFunc(parts, func(part string) bool { return !namePart.MatchString(part) }) {
		return Name{}, errors.New("want NAME, KIND/NAME, NAMESPACE/NAME or NAMESPACE/KIND/NAME")
	}
	return Name{parts[:len(parts)-1], parts[len(parts)-1]}, nil
}

// IsZero reports whether nothing is named.
func (n Name) IsZero() bool { return n.Name == "" }

func (n Name) String() string { return strings.Join(append(slices.Clone(n.Prefixes), n.Name), "/") }

// Set makes a Name a flag's value.
func (n *Name) Set(text string) (err error) {
	*n, err = ParseName(text)
	return err
}

// Type names the value in a command's help.
func (Name) Type() string { return "string" }

var shortKinds = map[string]string{
	"po": "pod", "deploy": "deployment", "sts": "statefulset", "ds": "daemonset", "rs": "replicaset", "cj": "cronjob", "ro": "rollout",
	"no": "node", "ns": "namespace",
}

// namesKind takes a kind's name, its plural and its short name, with or without the API group.
func namesKind(word, kind string) bool {
	word, _, _ = strings.Cut(word, ".")
	kind = strings.ToLower(kind)
	return word == kind || word == kind+"s" || kind != "" && shortKinds[word] == kind
}

// Allows reports whether the prefixes fit an object of that namespace and kind.
func (n Name) Allows(namespace, kind string) bool {
	return !slices.ContainsFunc(n.Prefixes, func(prefix string) bool { return prefix != namespace && !namesKind(prefix, kind) })
}

// cronSuffix is what a CronJob adds to its name to name a Job: the minutes since 1970.
var cronSuffix = regexp.MustCompile(`^-\d{8,}$`)

// Is reports whether this names the object. A CronJob's name stands for its Jobs.
func (n Name) Is(namespace, kind, name string) bool {
	suffix, begins := strings.CutPrefix(name, n.Name)
	return begins && (suffix == "" && n.Allows(namespace, kind) ||
		kind == "Job" && cronSuffix.MatchString(suffix) && n.Allows(namespace, "CronJob"))
}

// parseNameOf reads NAME or KIND/NAME, for a kind that has no namespace.
func parseNameOf(kind, text string) (string, bool) {
	name, err := ParseName(text)
	return name.Name, err == nil && name.Allows("", kind)
}

// ParseNode reads NAME or node/NAME. FindNode then finds its whole name.
func ParseNode(text string) (string, error) {
	name, ok := parseNameOf("Node", text)
	switch {
	case strings.TrimSpace(text) == "":
		return "", Usagef("the node's name is empty; nodesteward status lists the nodes")
	case !ok:
		return "", Usagef("%.80q is not a node's name; want NAME or node/NAME", text)
	}
	return name, nil
}

// NodeIs reports whether a name that a person gave fits a node. It may lack the domain, or be the ID of the node's instance.
func NodeIs(given, name, instance string) bool {
	return given == name || strings.HasPrefix(name, given+".") || strings.EqualFold(given, instance)
}

// NoSuchNode is the error for a name that fits no node.
type NoSuchNode string

func (n NoSuchNode) Error() string {
	return fmt.Sprintf("found no node %q; nodesteward status lists them", string(n))
}

// OneNode picks from the names of the nodes that a given name fits.
func OneNode(given string, fitting []string) (string, error) {
	fitting = slices.Compact(slices.Sorted(slices.Values(fitting)))
	switch {
	case slices.Contains(fitting, given):
		return given, nil
	case len(fitting) == 0:
		return "", NoSuchNode(given)
	case len(fitting) > 1:
		return "", fmt.Errorf("%d nodes start with %q, such as %s and %s; give the whole name", len(fitting), given, fitting[0], fitting[1])
	}
	return fitting[0], nil
}

type namespaceValue struct{ target *string }

func (v namespaceValue) Type() string   { return "string" }
func (v namespaceValue) String() string { return *v.target }

func (v namespaceValue) Set(text string) error {
	name, ok := parseNameOf("Namespace", text)
	if !ok || len(validation.IsDNS1123Label(name)) > 0 {
		return errors.New("want the name of a namespace, such as shop")
	}
	*v.target = name
	return nil
}

// NamespaceVar defines -n, for the namespace of what the command shows or changes.
func NamespaceVar(flags *pflag.FlagSet, target *string, usage string) {
	flags.VarP(namespaceValue{target}, "namespace", "n", usage)
}

// AgentNamespaceVar defines --agent-namespace.
func AgentNamespaceVar(flags *pflag.FlagSet, target *string, usage string) {
	flags.Var(namespaceValue{target}, "agent-namespace", usage)
}

// OwnNamespaceVar is for a command that acts in the agents' namespace, so that both flags name the same one.
func OwnNamespaceVar(flags *pflag.FlagSet, target *string, usage string) {
	NamespaceVar(flags, target, usage+"; --agent-namespace is the same")
	flags.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(strings.Replace(name, "agent-namespace", "namespace", 1))
	})
}

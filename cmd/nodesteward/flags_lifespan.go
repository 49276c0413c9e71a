package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodesteward/nodesteward/agent"
	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/lifespan"
)

// addLifespanFlags defines the flags that fill config.Lifespan. The result checks them after parsing.
func addLifespanFlags(flags *pflag.FlagSet, config *agent.Config) (check func() error) {
	c := &config.Lifespan
	addSharedLifespanFlags(flags, &c.Mode, &c.Policy)
	flags.BoolVar(&c.Protect, "lifespan-protect", false, "keep cluster-autoscaler and Karpenter off the node while a promise holds")
	flags.BoolVar(&c.ProtectInGroup, "asg-protect", false, "with --lifespan-protect: also protect the instance from scale-in")
	return func() error {
		switch err := c.Policy.Validate(); {
		case err != nil:
			return cli.Usagef("%w", err)
		case c.ProtectInGroup && !c.Protect:
			return cli.Usagef("--asg-protect needs --lifespan-protect")
		case c.ProtectInGroup && config.MetadataURL == "":
			return cli.Usagef("--asg-protect must know the instance, so it needs a metadata service, such as --imds-endpoint=ec2")
		}
		return nil
	}
}

// addSharedLifespanFlags defines the flags that run and webhook share, and must be given alike.
func addSharedLifespanFlags(flags *pflag.FlagSet, mode *lifespan.Mode, policy *lifespan.Policy) {
	*policy = lifespan.DefaultPolicy()
	cli.ChoiceVar(flags, mode, "lifespan", lifespan.Auto,
		"how nodes show their remaining life (auto is prefer and report sets no taint, but both are label on Karpenter's nodes)",
		lifespan.Auto, lifespan.Report, lifespan.Prefer, lifespan.Enforce, lifespan.Label, lifespan.Off)
	flags.Var((*daysValue)(&policy.Max), "max-lifespan", "age at which a node has no life left")
	flags.Var((*daysValue)(&policy.MaxRequest), "max-lifespan-request", "most that a pod may ask for")
	flags.StringVar(&policy.TaintKey, "lifespan-taint-key", policy.TaintKey, "key of the taint that holds a node's remaining days")
	flags.StringVar(&policy.RequestLabel, "lifespan-request-label", policy.RequestLabel, "label with which a pod asks for days")
}

type daysValue lifespan.Days

func (v *daysValue) Type() string   { return "days" }
func (v *daysValue) String() string { return lifespan.Days(*v).Value() + "d" }

// Set takes a bare number as days. Unlike a pod's request, a limit is not rounded.
func (v *daysValue) Set(text string) error {
	if days, err := strconv.ParseUint(strings.TrimSpace(text), 10, 16); err == nil {
		*v = daysValue(days)
		return nil
	}
	length, err := cli.ParseDuration(text)
	if day := lifespan.Days(1).Duration(); err == nil && length%day == 0 {
		*v = daysValue(length / day)
		return nil
	}
	return errors.New("want whole days, such as 14, 14d or 336h")
}

type selectorValue struct{ target *labels.Selector }

// selectorVar defines a flag that takes a label selector. Its default selects everything.
func selectorVar(flags *pflag.FlagSet, target *labels.Selector, name, shorthand, usage string) {
	*target = labels.Everything()
	flags.VarP(selectorValue{target}, name, shorthand, usage)
}

func (v selectorValue) Type() string   { return "selector" }
func (v selectorValue) String() string { return (*v.target).String() }

func (v selectorValue) Set(text string) error {
	selector, err := labels.Parse(text)
	if err != nil {
		return fmt.Errorf("want a label selector, such as team=batch: %w", err)
	}
	*v.target = selector
	return nil
}

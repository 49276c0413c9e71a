package main

import (
	"strings"

	"github.com/nodesteward/nodesteward/internal/unhealthy"
)

// conditionList is --unhealthy-condition. Its first use replaces the defaults.
type conditionList struct {
	conditions *[]unhealthy.Condition
	given      bool
}

func (l *conditionList) Set(text string) error {
	if !l.given {
		*l.conditions, l.given = nil, true
	}
	for item := range strings.SplitSeq(text, ",") {
		condition, err := unhealthy.Parse(item)
		if err != nil {
			return err
		}
		*l.conditions = append(*l.conditions, condition)
	}
	return nil
}

func (*conditionList) String() string { return "" }
func (*conditionList) Type() string   { return "conditions" }

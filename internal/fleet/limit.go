package fleet

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
)

const defaultPercent = 10

// Limit is how many nodes may drain at once: a number, or a share of all nodes. The zero value is 10%.
type Limit struct {
	count, percent int
}

// Set parses "3" or "10%".
func (l *Limit) Set(text string) error {
	digits, share := strings.CutSuffix(text, "%")
	n, err := strconv.Atoi(digits)
	switch {
	case err != nil:
		return fmt.Errorf("%q is neither a whole number, such as 3, nor a share, such as 10%%", text)
	case n < 1:
		return fmt.Errorf("%q would let no node drain; want at least 1 or 1%%", text)
	case share && n > 100:
		return fmt.Errorf("%q is more than all nodes; want at most 100%%", text)
	case share:
		*l = Limit{percent: n}
	default:
		*l = Limit{count: n}
	}
	return nil
}

func (l Limit) String() string {
	if l.count > 0 {
		return strconv.Itoa(l.count)
	}
	return strconv.Itoa(cmp.Or(l.percent, defaultPercent)) + "%"
}

// Type names the value in a command's help.
func (Limit) Type() string { return "number|share" }

// Of returns how many of so many nodes may drain. A share is rounded down, to at least 1.
func (l Limit) Of(nodes int) int {
	if l.count > 0 {
		return l.count
	}
	return max(1, nodes*cmp.Or(l.percent, defaultPercent)/100)
}

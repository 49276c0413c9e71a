package top

import (
	"fmt"
	"math"
	"strings"

	"github.com/nodesteward/nodesteward/internal/cli"
)

// unknown stands for a figure that can't be known, so that it is never taken for 0.
const unknown = "-"

func (s screen) styled(style, text string) string {
	if !s.color {
		return text
	}
	return "\x1b[" + style + "m" + text + "\x1b[0m"
}

func (s screen) wrap(prefix, text string) []string {
	return cli.Screen{Width: s.width}.Wrap(prefix, text)
}

func cores(value *float64) string {
	switch {
	case value == nil:
		return unknown
	case *value >= 10:
		return fmt.Sprintf("%.1f", *value)
	}
	return fmt.Sprintf("%.0fm", *value*1000)
}

func percent(share *float64) string {
	if share == nil {
		return unknown
	}
	return fmt.Sprintf("%.0f%%", *share*100)
}

func bar(share *float64, width int) string {
	if share == nil {
		return fmt.Sprintf("%4s", unknown)
	}
	filled := int(math.Round(min(1, max(0, *share)) * float64(width)))
	return fmt.Sprintf("%4s %s%s", percent(share), strings.Repeat("█", filled), strings.Repeat("░", width-filled))
}

// Package amount rounds and writes suggested amounts of CPU and memory, as Kubernetes quantities.
package amount

import (
	"fmt"
	"math"
)

const mebibyte = 1 << 20

// RoundCores rounds up to 10m, or to 100m above one core. The kernel takes no limit under 10m.
func RoundCores(cores float64) float64 {
	step := 10.0
	if cores > 1 {
		step = 100
	}
	return max(1, math.Ceil(math.Round(cores*1000)/step)) * step / 1000
}

// RoundMemory rounds bytes up to 16Mi.
func RoundMemory(bytes float64) float64 {
	const step = 16 * mebibyte
	return math.Ceil(bytes/step) * step
}

// Cores writes an amount such as 250m.
func Cores(cores float64) string { return fmt.Sprintf("%.0fm", cores*1000) }

// Memory writes an amount such as 512Mi.
func Memory(bytes float64) string { return fmt.Sprintf("%.0fMi", bytes/mebibyte) }

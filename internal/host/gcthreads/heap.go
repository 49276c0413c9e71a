package gcthreads

import (
	"strconv"
	"strings"
)

// Heap is what a JVM's options say of its heap's size, in bytes. Zero means not set.
type Heap struct {
	Initial, Max uint64
	// MaxPercent is of the memory limit. The JVM ignores it if Max is set.
	MaxPercent float64
}

// ParseHeap reads a JVM's options, of which the last wins.
func ParseHeap(options []string) (heap Heap) {
	for _, option := range options {
		name, value, _ := strings.Cut(option, "=")
		if strings.HasPrefix(option, "-Xm") && len(option) > len("-Xmx") {
			name, value = option[:len("-Xmx")], option[len("-Xmx"):]
		}
		switch name {
		case "-Xms", "-XX:InitialHeapSize":
			heap.Initial = parseSize(value)
		case "-Xmx", "-XX:MaxHeapSize":
			heap.Max = parseSize(value)
		case "-XX:MaxRAMPercentage":
			heap.MaxPercent, _ = strconv.ParseFloat(value, 64) // the JVM does not start with another value
		}
	}
	return heap
}

// parseSize reads a size as a JVM does: bytes, or a number with k, m, g or t. Anything else, or over 256 TiB, is 0.
func parseSize(text string) uint64 {
	shift := 0
	if text != "" {
		shift = 10 * (1 + strings.Index("kmgt", strings.ToLower(text[len(text)-1:])))
	}
	if shift > 0 {
		text = text[:len(text)-1]
	}
	size, err := strconv.ParseUint(text, 10, 48-shift)
	if err != nil {
		return 0
	}
	return size << shift
}

//go:build !linux

package cgroupfs

import "errors"

// The command line also runs on laptops, which have no cgroups, and for which the library does not build.

func throttlingV1(hierarchy, string) (CPU, error)       { return CPU{}, errors.ErrUnsupported }
func usageV1(hierarchy, string) (Count, error)          { return Count{}, errors.ErrUnsupported }
func oomKillsV1(hierarchy, string) (Count, error)       { return Count{}, errors.ErrUnsupported }
func oomKillsV2(hierarchy, string) (Count, error)       { return Count{}, errors.ErrUnsupported }
func pressureV2(hierarchy, string) (some, full Count)   { return Count{}, Count{} }
func (*Tree) countersV2(hierarchy, string) (CPU, error) { return CPU{}, errors.ErrUnsupported }
func (*Tree) memoryV1(string) (Memory, error)           { return Memory{}, errors.ErrUnsupported }
func (*Tree) memoryV2(string) (Memory, error)           { return Memory{}, errors.ErrUnsupported }

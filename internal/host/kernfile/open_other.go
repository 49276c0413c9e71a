//go:build !linux

package kernfile

import "errors"

// The command line also runs on laptops, which have no cgroups.

const noDirectory, directoryFlags = -1, 0

func openat(int, []byte, int) (int, error) { return -1, errors.ErrUnsupported }

//go:build !linux

package cgroupfs

import "errors"

// containerd/cgroups builds only for Linux, and the command line is also used from laptops.

func statV1(_, _ string) (CPU, error) { return CPU{}, errors.ErrUnsupported }

func statV2(_, _ string) (CPU, error) { return CPU{}, errors.ErrUnsupported }

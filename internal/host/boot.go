// Package host reads the machine that the agent runs on. The packages below it speak to systemd and read cgroups.
package host

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/prometheus/procfs"
)

// Boot returns the kernel's boot ID and boot time, which a container shares with its host.
// What it cannot read is empty.
func Boot(procRoot string) (id string, booted time.Time, err error) {
	procRoot = cmp.Or(procRoot, procfs.DefaultMountPoint)
	proc, err := procfs.NewFS(procRoot)
	if err != nil {
		return "", booted, err
	}
	text, idErr := os.ReadFile(filepath.Join(procRoot, "sys/kernel/random/boot_id"))
	stat, err := proc.Stat()
	if err == nil {
		booted = time.Unix(int64(stat.BootTime), 0)
	}
	return strings.TrimSpace(string(text)), booted, errors.Join(idErr, err)
}

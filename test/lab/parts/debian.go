package parts

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// debian is a package from the machine's own apt sources, and the paths of the programs in it.
type debian struct {
	name     string
	programs []string
}

// aptConfig keeps apt's state in one folder, so that it needs no root and changes nothing on the machine.
// The machine's hooks are cleared because they call its services and write to its caches.
const aptConfig = `Dir::State::lists "%[1]s/lists";
Dir::State::extended_states "%[1]s/extended_states";
Dir::Cache "%[1]s";
Dir::Cache::archives "%[1]s/archives";
Dir::Log "%[1]s";
Debug::NoLocking "true";
Acquire::Languages "none";
Acquire::Retries "1";
Acquire::http::Timeout "%[2]d";
Acquire::https::Timeout "%[2]d";
#clear APT::Update;
#clear APT::Install;
#clear AptCli::Hooks;
#clear DPkg;
`

// launcher runs an unpacked program with the unpacked libraries. Its exec keeps the process ID that the lab signals.
const launcher = `#!/bin/sh
root=${0%%/*}/../root
LD_LIBRARY_PATH=$root/usr/lib
for dir in "$root"/usr/lib/*-linux-* "$root"/lib/*-linux-*; do LD_LIBRARY_PATH=$LD_LIBRARY_PATH:$dir; done
export LD_LIBRARY_PATH
exec "$root/%s" "$@"
`

// install unpacks the package, and those of its dependencies that the machine lacks, under dir/root.
// No script of a package runs, so no user is added and no service starts.
func (d debian) install(ctx context.Context, dir string) error {
	state, root := filepath.Join(dir, "apt"), filepath.Join(dir, "root")
	defer os.RemoveAll(state)
	archives, err := d.download(ctx, state)
	if err != nil {
		return err
	}
	for _, archive := range archives {
		if err := run(ctx, "dpkg-deb", "--extract", archive, root); err != nil {
			return err
		}
	}
	for _, program := range d.programs {
		if err := writeLauncher(dir, program); err != nil {
			return err
		}
	}
	return nil
}

func (d debian) download(ctx context.Context, state string) (archives []string, err error) {
	config := filepath.Join(state, "apt.conf")
	err = errors.Join(
		os.MkdirAll(filepath.Join(state, "lists", "partial"), 0o750),
		os.MkdirAll(filepath.Join(state, "archives", "partial"), 0o750),
		os.WriteFile(config, fmt.Appendf(nil, aptConfig, state, int(connectTimeout.Seconds())), 0o600),
	)
	if err != nil {
		return nil, err
	}
	// One source that is down must not stop the others, so this error counts only if the download fails too.
	updateErr := run(ctx, "apt-get", "-qq", "--config-file", config, "--option", "APT::Update::Error-Mode=any", "update")
	// --reinstall fetches the package even where it is installed but off PATH.
	err = run(ctx, "apt-get", "-qq", "--config-file", config,
		"install", "--download-only", "--reinstall", "--no-install-recommends", d.name)
	if err != nil {
		return nil, errors.Join(err, updateErr)
	}
	return filepath.Glob(filepath.Join(state, "archives", "*.deb"))
}

func writeLauncher(dir, program string) error {
	if _, err := os.Stat(filepath.Join(dir, "root", program)); err != nil {
		return fmt.Errorf("the package has no %s", program)
	}
	if err := os.MkdirAll(filepath.Join(dir, "bin"), 0o750); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "bin", filepath.Base(program)), fmt.Appendf(nil, launcher, program), 0o755)
}

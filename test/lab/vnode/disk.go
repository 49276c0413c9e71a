package vnode

import (
	"context"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"

	"github.com/nodesteward/nodesteward/tools/release/artifact"
)

// BusyboxImage is on every virtual node. It holds /bin/busybox, and sleeps unless given a command.
const BusyboxImage = "localhost/busybox:lab"

const (
	suite    = "bookworm"
	packages = "systemd,systemd-sysv,dbus,udev,containerd,runc,containernetworking-plugins," +
		"iptables,iproute2,conntrack,kmod,mount,busybox-static,linux-image-cloud-amd64"
)

//go:embed guest
var guestFiles embed.FS

// Debian returns the path of the node's root filesystem, as an archive in the user's cache.
// The first call downloads it, so it must come before the network is cut off.
func Debian(ctx context.Context) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	path := filepath.Join(cache, "nodesteward", "vnode", fmt.Sprintf("%s-%.4x.tar", suite, sha256.Sum256([]byte(packages))))
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return "", err
	}
	err = run(exec.CommandContext(ctx, "mmdebstrap", "--variant=essential", "--architectures=amd64",
		"--format=tar", "--include="+packages, suite, path+".part"))
	if err != nil {
		return "", err
	}
	return path, os.Rename(path+".part", path)
}

// makeDisk leaves the disk, the kernel, its initrd and the busybox image in the machine's folder.
func (m *Machine) makeDisk(ctx context.Context, c Config) error {
	debian, err := Debian(ctx)
	if err != nil {
		return err
	}
	root := m.path("root")
	if err := os.Mkdir(root, 0o755); err != nil {
		return err
	}
	defer os.RemoveAll(root)
	if err := run(exec.CommandContext(ctx, "tar", "-xf", debian, "-C", root, "--exclude=./usr/share/doc", "--exclude=./usr/share/locale", "--exclude=./usr/share/man")); err != nil {
		return err
	}
	if err := configure(root, c); err != nil {
		return err
	}
	return errors.Join(
		copyFile(filepath.Join(root, "vmlinuz"), m.path("kernel")),
		copyFile(filepath.Join(root, "initrd.img"), m.path("initrd")),
		writeBusyboxImage(filepath.Join(root, "usr/bin/busybox"), m.path("busybox.tar")),
		run(exec.CommandContext(ctx, "mke2fs", "-q", "-t", "ext4", "-d", root, m.path("disk"), "4G")),
	)
}

// configure turns a plain Debian tree into a Kubernetes node.
func configure(root string, c Config) error {
	guest, err := fs.Sub(guestFiles, "guest")
	if err != nil {
		return err
	}
	// CopyFS overwrites nothing, and Debian ships a configuration of its own.
	errs := []error{os.Remove(filepath.Join(root, "etc/containerd/config.toml")), os.CopyFS(root, guest)}
	for file, content := range map[string]string{
		"etc/hostname":               c.Name + "\n",
		"etc/hosts":                  "127.0.0.1 localhost\n" + NodeIP + " " + c.Name + "\n",
		"etc/resolv.conf":            "",
		"etc/kubernetes/kubeconfig":  string(c.Kubeconfig),
		"etc/kubernetes/kubelet.env": "KUBELET_ARGS=--provider-id=" + c.ProviderID + "\n",
	} {
		errs = append(errs, os.WriteFile(filepath.Join(root, file), []byte(content), 0o644))
	}
	for _, program := range []string{c.Kubelet, c.KubeProxy} {
		errs = append(errs, copyFile(program, filepath.Join(root, "usr/local/bin", filepath.Base(program))))
	}
	// As in docs/install.md: this name comes after every numbered one, so it would win.
	errs = append(errs, os.Symlink("/dev/null", filepath.Join(root, "etc/systemd/logind.conf.d/unattended-upgrades-logind-maxdelay.conf")))
	units := filepath.Join(root, "etc/systemd/system")
	for _, unit := range []string{"node-control.service", "kubelet.service", "kube-proxy.service"} {
		errs = append(errs, os.Symlink("../"+unit, filepath.Join(units, "multi-user.target.wants", unit)))
	}
	// Work that only costs emulated time.
	for _, unit := range []string{"getty.target", "timers.target", "serial-getty@.service", "ldconfig.service"} {
		errs = append(errs, os.Symlink("/dev/null", filepath.Join(units, unit)))
	}
	return errors.Join(errs...)
}

func writeBusyboxImage(busybox, path string) error {
	content, err := os.ReadFile(busybox)
	if err != nil {
		return err
	}
	// Process 1 ignores SIGTERM unless it has a handler.
	sleep := v1.Config{Entrypoint: []string{"/bin/busybox", "sh", "-c"}, Cmd: []string{"trap exit TERM; sleep 999999 & wait"}}
	index, err := artifact.AddPlatform(empty.Index, "amd64", sleep, artifact.File{Name: "bin/busybox", Mode: 0o755, Content: content})
	if err != nil {
		return err
	}
	archive, err := artifact.OCIArchive(index, name.MustParseReference(BusyboxImage).(name.Tag))
	if err != nil {
		return err
	}
	return os.WriteFile(path, archive, 0o644)
}

func copyFile(from, to string) error {
	content, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return os.WriteFile(to, content, 0o755)
}

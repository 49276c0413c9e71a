// Package vnode runs a real Kubernetes node in QEMU: Debian with systemd, containerd, the kubelet
// and kube-proxy on cgroup v2. None of those may run on the machine itself, whose cgroups they
// would rearrange. The processor is emulated, so it needs no hardware virtualisation, and is slow.
package vnode

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"k8s.io/apimachinery/pkg/util/wait"
)

// Config describes the node.
type Config struct {
	Name       string
	ProviderID string
	Kubeconfig []byte // for the kubelet and kube-proxy, with its credentials inline
	Kubelet    string // the path of a linux/amd64 build
	KubeProxy  string // likewise
}

// Machine is a virtual node. Its state lives in Dir, so any process in its network namespace can drive it.
type Machine struct {
	Dir string
}

// Boot makes a new disk and starts the machine, in the namespace that SetUpNetwork prepared.
// It returns once the container runtime has BusyboxImage. stop cuts the power.
func (m *Machine) Boot(ctx context.Context, c Config) (stop func(), err error) {
	if err := m.makeDisk(ctx, c); err != nil {
		return nil, fmt.Errorf("make the node's disk: %w", err)
	}
	khz, err := tscKHz()
	if err != nil {
		return nil, err
	}
	qemu := exec.Command("qemu-system-x86_64", //nolint:noctx // the machine outlives the call
		"-accel", "tcg,thread=multi", "-cpu", "qemu64", "-smp", "2", "-m", "2048",
		"-nodefaults", "-display", "none", "-no-shutdown",
		"-kernel", m.path("kernel"), "-initrd", m.path("initrd"),
		"-append", "root=/dev/vda rw console=ttyS0 quiet net.ifnames=0 mitigations=off fsck.mode=skip nosoftlockup "+
			fmt.Sprintf("no_timer_check tsc=reliable tsc_early_khz=%d systemd.default_timeout_start_sec=600", khz),
		"-drive", "if=virtio,format=raw,cache=unsafe,file="+m.path("disk"),
		"-netdev", "tap,id=net,script=no,downscript=no,ifname="+tapDevice, "-device", "virtio-net-pci,netdev=net,romfile=",
		"-device", "virtio-rng-pci",
		"-serial", "file:"+m.path("console.log"),
		"-qmp", "unix:"+m.path("qmp")+",server,wait=off")
	qemu.Stderr = os.Stderr
	qemu.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := qemu.Start(); err != nil {
		return nil, err
	}
	running, exited := context.WithCancel(ctx)
	go func() { _ = qemu.Wait(); exited() }()
	stop = func() { _ = qemu.Process.Kill() }

	if err = m.awaitRuntime(running); err == nil {
		err = m.Import(running, m.path("busybox.tar"))
	}
	if err != nil {
		stop()
		return nil, fmt.Errorf("boot the node (see %s): %w", m.path("console.log"), err)
	}
	return stop, nil
}

// tscKHz returns the rate of the host's time stamp counter, which QEMU passes through. A guest that
// measures it on a busy host can be wrong tenfold, and its clocks with it. On x86, BogoMIPS is twice that rate.
func tscKHz() (int, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return 0, err
	}
	cpus, err := proc.CPUInfo()
	if err != nil {
		return 0, err
	}
	return int(cpus[0].BogoMips * 1000 / 2), nil
}

func (m *Machine) awaitRuntime(ctx context.Context) error {
	return wait.PollUntilContextTimeout(ctx, 2*time.Second, 10*time.Minute, true, func(ctx context.Context) (bool, error) {
		_, err := m.Run(ctx, "test -S /run/containerd/containerd.sock && systemctl is-active containerd")
		return err == nil, nil
	})
}

// Import loads an image archive into the node's container runtime.
func (m *Machine) Import(ctx context.Context, archive string) error {
	f, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = m.shell(ctx, "cat >/run/image.tar && ctr --connect-timeout 2m -n k8s.io images import /run/image.tar && rm /run/image.tar", f)
	return err
}

// Run runs one line of shell as root on the node, and returns what it printed.
func (m *Machine) Run(ctx context.Context, line string) (string, error) {
	return m.shell(ctx, line, strings.NewReader(""))
}

func (m *Machine) shell(ctx context.Context, line string, input io.Reader) (string, error) {
	conn, err := (&net.Dialer{Timeout: 30 * time.Second}).DialContext(ctx, "tcp", NodeIP+":2222")
	if err != nil {
		return "", err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	if _, err := io.Copy(conn, io.MultiReader(strings.NewReader(line+"\n"), input)); err != nil {
		return "", err
	}
	if err := conn.(*net.TCPConn).CloseWrite(); err != nil {
		return "", err
	}
	reply, err := io.ReadAll(conn)
	if err != nil {
		return "", err
	}
	out, succeeded := strings.CutSuffix(string(reply), "\nexit 0")
	if !succeeded {
		return "", fmt.Errorf("on the node, %s: %s", line, reply)
	}
	return strings.TrimSpace(out), nil
}

func (m *Machine) path(file string) string { return filepath.Join(m.Dir, file) }

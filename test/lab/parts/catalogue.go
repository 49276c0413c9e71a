package parts

// The pinned versions. Debian's packages have the versions of the machine's release.
// The Go tools are pinned in tools/metadata-mock/go.mod and tools/protoc/go.mod.
const (
	kubernetesVersion = "1.34.3"
	helmVersion       = "4.2.0"
	linterVersion     = "2.12.2"
	prometheusVersion = "3.5.0"
	protobufVersion   = "7.35.1"
	motoVersion       = "5.1.22"
	// conda-forge's etcd passes the tests, but is too old to let the API server answer lists from its cache, as a real one does.
	etcdVersion      = "3.6.17"
	etcdCondaVersion = "3.4.16"
)

func catalogue(arch string) map[string]part {
	kubernetes := func(name, conda string) part {
		url := "https://dl.k8s.io/release/v" + kubernetesVersion + "/bin/linux/" + arch + "/" + name
		return part{
			conda:   conda + "=" + kubernetesVersion,
			release: release{version: kubernetesVersion, url: url, checksums: url + ".sha256"},
		}
	}
	github := func(repository, version, archive, checksums string) release {
		base := "https://github.com/" + repository + "/releases/download/v" + version + "/"
		return release{version: version, url: base + archive + "-" + arch + ".tar.gz", checksums: base + checksums}
	}
	helm := "https://get.helm.sh/helm-v" + helmVersion + "-linux-" + arch + ".tar.gz"
	prometheus := part{
		debian:  debian{"prometheus", []string{"usr/bin/prometheus", "usr/bin/promtool"}},
		release: github("prometheus/prometheus", prometheusVersion, "prometheus-"+prometheusVersion+".linux", "sha256sums.txt"),
	}
	// Debian's JDK does not run from where it is unpacked: it links to its settings in /etc.
	jdk := part{conda: "openjdk=17", system: "default-jdk-headless"}
	return map[string]part{
		"kube-apiserver":          kubernetes("kube-apiserver", "kubernetes-server"),
		"kube-controller-manager": kubernetes("kube-controller-manager", "kubernetes-server"),
		"kube-scheduler":          kubernetes("kube-scheduler", "kubernetes-server"),
		"kubelet":                 kubernetes("kubelet", "kubernetes-node"),
		"kube-proxy":              kubernetes("kube-proxy", "kubernetes-node"),
		"kubectl":                 kubernetes("kubectl", "kubernetes-client"),
		"etcd": {
			module:  "go.etcd.io/etcd/server/v3@v" + etcdVersion,
			conda:   "etcd=" + etcdCondaVersion,
			release: github("etcd-io/etcd", etcdVersion, "etcd-v"+etcdVersion+"-linux", "SHA256SUMS"),
		},
		"helm": {
			conda:   "kubernetes-helm=" + helmVersion,
			release: release{version: helmVersion, url: helm, checksums: helm + ".sha256sum"},
		},
		"golangci-lint": {
			exact: true,
			conda: "golangci-lint=" + linterVersion,
			release: github("golangci/golangci-lint", linterVersion,
				"golangci-lint-"+linterVersion+"-linux", "golangci-lint-"+linterVersion+"-checksums.txt"),
		},
		"prometheus":  prometheus,
		"promtool":    prometheus,
		"dbus-daemon": {conda: "dbus=1.16.2", debian: debian{"dbus-daemon", []string{"usr/bin/dbus-daemon"}}},
		"haproxy":     {debian: debian{"haproxy", []string{"usr/sbin/haproxy"}}},
		"moto_server": {exact: true, conda: "moto=" + motoVersion},
		"protoc":      {exact: true, conda: "libprotobuf=" + protobufVersion},
		"java":        jdk,
		"javac":       jdk,
	}
}

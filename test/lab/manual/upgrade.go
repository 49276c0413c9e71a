package manual

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// UpgradeSteps are the scripts of the manual's section on upgrading, for tests that follow it word for word.
type UpgradeSteps struct {
	// A user runs one of these two, and then Upgrade.
	Push, BuildArchive string
	Upgrade            string
}

var shellBlock = regexp.MustCompile("(?s)```sh\n(.*?)```")

// ReadUpgrade reads them from the repository at root.
func ReadUpgrade(root string) (UpgradeSteps, error) {
	page, err := os.ReadFile(filepath.Join(root, "docs", "install.md"))
	if err != nil {
		return UpgradeSteps{}, err
	}
	_, section, _ := strings.Cut(string(page), "\n## Upgrading\n")
	section, _, _ = strings.Cut(section, "\n## ")
	blocks := shellBlock.FindAllStringSubmatch(section, -1)
	if len(blocks) != 3 {
		return UpgradeSteps{}, fmt.Errorf("the section Upgrading of docs/install.md has %d scripts, and the tests know 3", len(blocks))
	}
	return UpgradeSteps{Push: blocks[0][1], BuildArchive: blocks[1][1], Upgrade: blocks[2][1]}, nil
}

// HelmEnv makes a script's `helm` that program, with that kubeconfig and none of the user's settings. HOME stays, for Go's caches.
func HelmEnv(helm, kubeconfig, home string) []string {
	return []string{
		"PATH=" + filepath.Dir(helm) + string(filepath.ListSeparator) + os.Getenv("PATH"), "KUBECONFIG=" + kubeconfig,
		"HELM_KUBEAPISERVER=", "HELM_KUBECONTEXT=", "HELM_KUBETOKEN=",
		"HELM_CONFIG_HOME=" + home, "HELM_CACHE_HOME=" + home, "HELM_DATA_HOME=" + home,
	}
}

package parts

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
)

// buildRepository makes a program that needs a library from a second package, and the index of both.
const buildRepository = `
umask 022
mkdir -p tool/usr/sbin libgreet/usr/lib/any-linux-gnu
echo 'const char *greeting(void) { return "fetched"; }' | gcc -shared -fPIC -xc - -o libgreet/usr/lib/any-linux-gnu/libgreet.so
echo 'int puts(const char *); const char *greeting(void); int main(void) { puts(greeting()); }' |
	gcc -xc - -Llibgreet/usr/lib/any-linux-gnu -lgreet -o tool/usr/sbin/tool
for name in tool libgreet; do
	mkdir $name/DEBIAN
	printf 'Package: %s\nVersion: 1\nArchitecture: all\nMaintainer: lab\nDescription: test\n' $name >$name/DEBIAN/control
	[ $name = libgreet ] || echo 'Depends: libgreet' >>$name/DEBIAN/control
	dpkg-deb --root-owner-group --build $name $name.deb
	cat $name/DEBIAN/control >>Packages
	printf 'Filename: %s\nSize: %s\nSHA256: %.64s\n\n' $name.deb $(wc -c <$name.deb) "$(sha256sum $name.deb)" >>Packages
done
`

var debianTool = part{debian: debian{"tool", []string{"usr/sbin/tool"}}}

func deadSource(t *testing.T) (url string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }))
	t.Cleanup(server.Close)
	return server.URL
}

// aptMachine points the real apt at a machine in a folder, which has only these sources and has never updated.
// Its hook leaves the file hook-ran in that folder.
func aptMachine(t *testing.T, sources ...string) (dir string) {
	t.Helper()
	if _, err := exec.LookPath("apt-get"); err != nil {
		t.Skip("this system has no apt, so the lab never uses Debian's packages on it")
	}
	dir = t.TempDir()
	var list strings.Builder
	for _, source := range sources {
		fmt.Fprintf(&list, "deb [trusted=yes] %s ./\n", source)
	}
	err := os.CopyFS(dir, fstest.MapFS{
		"etc/apt/sources.list":    {Data: []byte(list.String())},
		"etc/apt/apt.conf.d/hook": {Data: fmt.Appendf(nil, `APT::Update::Pre-Invoke { "touch %s/hook-ran"; };`, dir)},
		"status":                  {},
		"apt.conf":                {Data: fmt.Appendf(nil, `Dir "%[1]s"; Dir::State::status "%[1]s/status";`, dir)},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("APT_CONFIG", filepath.Join(dir, "apt.conf"))
	return dir
}

func TestADebianPackageRunsWithItsLibrariesThoughASourceIsDown(t *testing.T) {
	repository := t.TempDir()
	server := httptest.NewServer(http.FileServer(http.Dir(repository)))
	defer server.Close()
	machine := aptMachine(t, deadSource(t), server.URL)
	build := exec.Command("sh", "-ec", buildRepository)
	build.Dir = repository
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}

	f := finder{cache: filepath.Join(t.TempDir(), "a cache"), progress: io.Discard}
	for _, attempt := range []string{"download", "cache"} {
		path, err := f.find(t.Context(), "tool", debianTool)
		if err != nil {
			t.Fatalf("%s: %v", attempt, err)
		}
		if output, err := exec.Command(path).CombinedOutput(); string(output) != "fetched\n" {
			t.Fatalf("%s: the program printed %q: %v", attempt, output, err)
		}
		server.Close()
	}
	if _, err := os.Stat(filepath.Join(machine, "hook-ran")); err == nil {
		t.Error("apt ran the machine's hook")
	}
}

func TestADebianSourceThatIsDownIsNamed(t *testing.T) {
	source := deadSource(t)
	aptMachine(t, source)
	f := finder{cache: t.TempDir(), progress: io.Discard}
	_, err := f.find(t.Context(), "tool", debianTool)
	if err == nil || !strings.Contains(err.Error(), source) || !strings.Contains(err.Error(), "apt-get install tool") {
		t.Errorf("got the error %v, want the source and the remedy", err)
	}
	if left, _ := os.ReadDir(f.cache); len(left) != 0 {
		t.Errorf("the cache holds %v", left)
	}
}

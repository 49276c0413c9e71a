package artifact

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"time"
)

// File is an entry of an archive or of an image layer.
type File struct {
	Name    string
	Mode    int64
	Content []byte
}

// Archive packs the binaries with the licence, the manual and the deploy folder of source. It
// returns a .tar.gz that unpacks into one folder of the same name.
func Archive(b Binary, source fs.FS) (File, error) {
	folder := fmt.Sprintf("nodesteward_%s_linux_%s", b.Version, b.Arch)
	files, err := readTrees(source, "LICENSE", "README.md", "CHANGELOG.md", "docs", "deploy")
	if err != nil {
		return File{}, err
	}
	var packed []File
	for _, f := range append(b.programs(), files...) {
		if path.Ext(f.Name) != ".go" {
			f.Name = path.Join(folder, f.Name)
			packed = append(packed, f)
		}
	}
	var buf bytes.Buffer
	zw := gzip.NewWriter(&buf)
	err = errors.Join(writeTar(zw, packed), zw.Close())
	return File{folder + ".tar.gz", 0o644, buf.Bytes()}, err
}

func readTrees(source fs.FS, roots ...string) ([]File, error) {
	var files []File
	for _, root := range roots {
		err := fs.WalkDir(source, root, func(name string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			content, err := fs.ReadFile(source, name)
			files = append(files, File{name, 0o644, content})
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}

// writeTar gives every entry the same owner and time, so that builds are repeatable. It lists
// the folders too: a runtime that has to invent them may close them to a non-root user.
func writeTar(w io.Writer, files []File) error {
	tw := tar.NewWriter(w)
	epoch := time.Unix(0, 0)
	listed := map[string]bool{}
	for _, f := range files {
		for i, c := range f.Name {
			if folder := f.Name[:i+1]; c == '/' && !listed[folder] {
				listed[folder] = true
				if err := tw.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: folder, Mode: 0o755, ModTime: epoch}); err != nil {
					return err
				}
			}
		}
		if err := tw.WriteHeader(&tar.Header{Name: f.Name, Mode: f.Mode, Size: int64(len(f.Content)), ModTime: epoch}); err != nil {
			return err
		}
		if _, err := tw.Write(f.Content); err != nil {
			return err
		}
	}
	return tw.Close()
}

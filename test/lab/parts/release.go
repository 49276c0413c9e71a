package parts

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"
)

// release is a program, bare or in a .tar.gz, and the SHA-256 file that its makers publish beside it.
type release struct {
	version, url, checksums string
}

// install writes the program to target, and only if the download has the published checksum.
func (r release) install(ctx context.Context, target string) error {
	sums, err := download(ctx, r.checksums, connectTimeout)
	if err != nil {
		return err
	}
	want, err := checksumOf(path.Base(r.url), string(sums))
	if err != nil {
		return err
	}
	content, err := download(ctx, r.url, connectTimeout)
	if err != nil {
		return err
	}
	if got := fmt.Sprintf("%x", sha256.Sum256(content)); got != want {
		return fmt.Errorf("its SHA-256 is %s, but %s says %.64q", got, r.checksums, want)
	}
	if strings.HasSuffix(r.url, ".tar.gz") {
		if content, err = extract(content, filepath.Base(target)); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(filepath.Dir(target), 0o750); err != nil {
		return err
	}
	return os.WriteFile(target, content, 0o755)
}

// checksumOf reads the output of sha256sum, or a file that holds one bare checksum.
func checksumOf(file, sums string) (string, error) {
	if words := strings.Fields(sums); len(words) == 1 {
		return words[0], nil
	}
	for line := range strings.Lines(sums) {
		if words := strings.Fields(line); len(words) == 2 && strings.TrimPrefix(words[1], "*") == file {
			return words[0], nil
		}
	}
	return "", fmt.Errorf("no checksum is published for %s", file)
}

// download fails if the server takes longer than patience to begin its answer.
func download(ctx context.Context, url string, patience time.Duration) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Minute)
	defer cancel()
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	silent := time.AfterFunc(patience, func() { giveUp(fmt.Errorf("no answer in %s", patience)) })
	response, err := http.DefaultClient.Do(request)
	silent.Stop()
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("get %s: %s", url, response.Status)
	}
	return io.ReadAll(response.Body)
}

func extract(archive []byte, name string) ([]byte, error) {
	unzipped, err := gzip.NewReader(bytes.NewReader(archive))
	if err != nil {
		return nil, err
	}
	for files := tar.NewReader(unzipped); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return nil, fmt.Errorf("the archive has no file %s", name)
		}
		if err != nil {
			return nil, err
		}
		if header.Typeflag == tar.TypeReg && path.Base(header.Name) == name {
			return io.ReadAll(files)
		}
	}
}

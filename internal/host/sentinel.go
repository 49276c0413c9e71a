package host

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/nodesteward/nodesteward/internal/departure"
)

// ReadSentinel returns a notice if the file exists. Each time that it is written makes a new one.
// A folder that is missing is an error, because it means that the host's is not mounted.
func ReadSentinel(path string) (departure.Reading, error) {
	file, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		_, err = os.Stat(filepath.Dir(path))
		return departure.Reading{}, err
	}
	if err != nil {
		return departure.Reading{}, err
	}
	written := file.ModTime()
	return departure.Only(departure.Notice{
		Source: departure.Sentinel, ID: strconv.FormatInt(written.Unix(), 10), At: written, Detail: path,
	}), nil
}

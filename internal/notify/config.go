package notify

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFile = 64 << 10

// Config holds the values of the --notify flags.
type Config struct {
	URL, URLFile           string
	Template, TemplateFile string
	Headers                []string // "Name: value"
	Log                    *slog.Logger
	// OnResult, if set, is called once for each message: delivered or not.
	OnResult func(ok bool)
}

func (c Config) enabled() bool { return c.URL != "" || c.URLFile != "" }

func (c Config) checkCombination() error {
	switch {
	case c.URL != "" && c.URLFile != "":
		return errors.New("--notify-url and --notify-url-file exclude each other")
	case c.Template != "" && c.TemplateFile != "":
		return errors.New("--notify-template and --notify-template-file exclude each other")
	case !c.enabled() && (c.Template != "" || c.TemplateFile != "" || len(c.Headers) > 0):
		return errors.New("--notify-template, --notify-template-file and --notify-header need --notify-url or --notify-url-file")
	}
	return nil
}

// address returns the URL. It is a secret, so no error repeats it.
func (c Config) address() (string, error) {
	flag, address := "--notify-url", c.URL
	if c.URLFile != "" {
		flag = "--notify-url-file"
		if strings.Contains(c.URLFile, "://") {
			return "", errors.New("--notify-url-file takes the path of a file, not a URL")
		}
		var err error
		address, err = readFile(c.URLFile)
		if err != nil {
			return "", fmt.Errorf("%s: %w", flag, err)
		}
	}
	address = strings.TrimSpace(address)
	if u, err := url.Parse(address); err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return "", fmt.Errorf("%s: not an http:// or https:// URL", flag)
	}
	return address, nil
}

// header parses the headers. They may hold secrets, so no error repeats them.
func (c Config) header() (http.Header, error) {
	header := http.Header{}
	for i, line := range c.Headers {
		name, value, found := strings.Cut(line, ":")
		name, value = strings.TrimSpace(name), strings.TrimSpace(value)
		if !found || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return nil, fmt.Errorf(`--notify-header number %d is not of the form "Name: value"`, i+1)
		}
		header.Add(name, value)
	}
	header.Set("Content-Type", cmp.Or(header.Get("Content-Type"), "application/json"))
	header.Set("User-Agent", cmp.Or(header.Get("User-Agent"), "nodesteward"))
	return header, nil
}

// renderer parses the template and tries it on both phases, so that a mistake shows before any drain.
func (c Config) renderer(contentType string) (renderer, error) {
	flag, text := "--notify-template", cmp.Or(c.Template, defaultTemplate)
	if c.TemplateFile != "" {
		flag = "--notify-template-file"
		var err error
		text, err = readFile(c.TemplateFile)
		if err != nil {
			return renderer{}, fmt.Errorf("%s: %w", flag, err)
		}
	}
	r, err := newRenderer(text, text == defaultTemplate || strings.Contains(strings.ToLower(contentType), "json"))
	for _, phase := range []string{Started, Finished} {
		if err == nil {
			_, err = r.render(sampleMessage(phase))
		}
	}
	if err != nil {
		return renderer{}, fmt.Errorf("%s: %w", flag, err)
	}
	return r, nil
}

func sampleMessage(phase string) Message {
	now := time.Now()
	m := Message{
		Phase: phase, Action: "retire", Cause: "spot", Deadline: now, StartTime: now, EndTime: now,
		EventID: "event", Description: "description", NodeName: "node", InstanceID: "i-0123456789abcdef0",
		NodeLabels: map[string]string{"kubernetes.io/os": "linux"}, Pods: []string{"default/a", "default/b"},
	}
	if phase == Finished {
		m.Outcome, m.Reason = "incomplete", "reason"
	}
	return m
}

func readFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxFile+1))
	if len(content) > maxFile {
		return "", fmt.Errorf("%s is over 64 KiB", path)
	}
	if err != nil {
		return "", err
	}
	// Windows editors start a file with a byte order mark, and PowerShell writes UTF-16.
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(content))
	return text, err
}

package expander

import (
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const cleanShares = "instanceTypes:\n  m7g.xlarge: 62.5%\n  m7i.xlarge: 37.5%\n"

func mustParse(t *testing.T, text string) *Shares {
	t.Helper()
	shares, err := parseShares([]byte(text))
	if err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	return shares
}

func TestSharesAsPeopleWriteThem(t *testing.T) {
	want := &Shares{percent: map[string]float64{"m7g.xlarge": 62.5, "m7i.xlarge": 37.5}}
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(cleanShares)
	for _, text := range []string{
		cleanShares, utf16, "\ufeff" + strings.ReplaceAll(cleanShares, "\n", "\r\n"), strings.ReplaceAll(cleanShares, " ", "\u00a0"),
		"---\n# the mix\n" + cleanShares + "groups: {}\n---\n",
		"instanceTypes:\n    M7g.XLarge : 62,5 %  # ARM\n    'm7i.xlarge': \"37.5%\"",
		`{"instanceTypes": {"m7g.xlarge": 62.5, "m7i.xlarge": 37.5}}`,
	} {
		if got := mustParse(t, text); !reflect.DeepEqual(got, want) {
			t.Errorf("%q gives %+v", text, got)
		}
	}
	for _, text := range []string{"", "# none yet\n", "{}", "groups:\n"} {
		if got := mustParse(t, text); got != nil {
			t.Errorf("%q gives %+v", text, got)
		}
	}
}

func TestBadSharesNameTheirLine(t *testing.T) {
	for text, want := range map[string]string{
		"instancetype:\n  a: 1%":                  `line 1: "instancetype" is not`,
		"- a":                                     "line 1: want instanceTypes",
		"groups:\n  - a: 1%":                      "line 2: want a name and a share",
		"groups:\n  a: 1%\n  b: half":             `line 3: the share of "b" is "half"`,
		"groups:\n  a: -1%":                       "line 2: the share",
		"groups:\n  a:":                           "line 2: the share",
		"groups:\n  a: 1%\n  A: 2%":               `line 3: "A" is listed twice`,
		"groups:\n  a: 60%\n  b: 50%":             "line 3: the shares add up to 110%",
		"groups:\n  a: 0.7\n  b: 0.3":             "line 2: 0.7 could be a weight or a fraction",
		"groups:\n  a\u200b: 1%":                  `line 2: "a\u200b" is not a name`,
		"groups:\n  a: 1%\n\tb: 2%":               "line ",
		"groups: {a: 1%}\ninstanceTypes: {b: 1%}": "line 2: give one list",
		"groups: {a: 1%}\n---\ngroups: {b: 1%}":   "line 3: a second document",
		strings.Repeat("#", maxSharesFile+1):      "over 256 KiB",
	} {
		if _, err := parseShares([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %v, want %q", text, err, want)
		}
	}
}

func TestABadFileKeepsTheLastGoodOne(t *testing.T) {
	path := filepath.Join(t.TempDir(), "shares.yaml")
	e := New(Config{SharesFile: path}, nil, nil, slog.New(slog.DiscardHandler))
	for _, step := range []struct {
		file, inForce string
		fails         bool
	}{
		{file: cleanShares, inForce: cleanShares},
		{file: "groups:\n  a: lots", inForce: cleanShares, fails: true},
		{file: "groups:\n  a: 5%", inForce: "groups:\n  a: 5%"},
	} {
		if err := os.WriteFile(path, []byte(step.file), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := e.ReloadShares(); (err != nil) != step.fails || !reflect.DeepEqual(e.shares.Load(), mustParse(t, step.inForce)) {
			t.Errorf("after %q: %+v, and the error %v", step.file, e.shares.Load(), err)
		}
	}
	if err := os.Remove(path); err != nil || e.ReloadShares() != nil || e.shares.Load() != nil {
		t.Errorf("without the file: %+v, %v", e.shares.Load(), err)
	}
}

func FuzzShares(f *testing.F) {
	f.Add([]byte(cleanShares))
	f.Add([]byte("groups: &a {a: *a}\n---\n"))
	f.Fuzz(func(t *testing.T, text []byte) {
		shares, _ := parseShares(text)
		if shares == nil {
			return
		}
		sum := shares.rest
		for _, share := range shares.percent {
			sum += share
		}
		if !(sum > 100-roundingSlack && sum < 100+2*roundingSlack) {
			t.Errorf("%+v add up to %v", shares, sum)
		}
	})
}

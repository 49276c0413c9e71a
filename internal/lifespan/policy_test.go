package lifespan

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestRequest(t *testing.T) {
	policy := DefaultPolicy()
	for text, want := range map[string]Days{"7": 7, "07": 7, "7d": 7, "36h": 2, "24h": 1, "1h": 1, "168h": 7, "0": 0, "0h": 0} {
		got, asked, err := policy.Request(map[string]string{DefaultRequestLabel: text})
		if got != want || !asked || err != nil {
			t.Errorf("Request(%q) = %d, %t, %v; want %d", text, got, asked, err, want)
		}
	}
	for _, text := range []string{
		"", "d", "h", "-1", "+1", "8", "169h", "1.5", "7dd", "7dh", "7hd", "1w", "0x7", "1_0", "٧", "99999999999999999999",
	} {
		_, _, err := policy.Request(map[string]string{DefaultRequestLabel: text})
		if err == nil || !strings.Contains(err.Error(), DefaultRequestLabel) ||
			!strings.Contains(err.Error(), "0 to 7 days, written like 7, 7d or 168h") {
			t.Errorf("Request(%q) gives %v; want an error that names the label and the range", text, err)
		}
	}
	for _, labels := range []map[string]string{nil, {DefaultRequestLabel: "7", SkipLabel: ""}} {
		if _, asked, err := policy.Request(labels); asked || err != nil {
			t.Errorf("Request(%v) = %t, %v; want no request", labels, asked, err)
		}
	}
}

func FuzzParseDays(f *testing.F) {
	for _, seed := range []string{"7", "07d", "36h", "65535", "-1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		days, err := parseDays(text)
		if err != nil {
			return
		}
		if again, err := parseDays(days.Value()); err != nil || again != days || days.Duration() < 0 {
			t.Errorf("%q gives %d days (%v), which read back as %d, %v", text, days, days.Duration(), again, err)
		}
	})
}

func TestValidateNamesTheFlag(t *testing.T) {
	if err := DefaultPolicy().Validate(); err != nil {
		t.Fatal(err)
	}
	for flag, spoil := range map[string]func(*Policy){
		"--lifespan-taint-key":        func(p *Policy) { p.TaintKey = "a b" },
		"--lifespan-request-label":    func(p *Policy) { p.RequestLabel = "" },
		"--max-lifespan is 0d":        func(p *Policy) { p.Max = 0 },
		"--max-lifespan is 366d":      func(p *Policy) { p.Max = 366 },
		"--max-lifespan-request is 7": func(p *Policy) { p.Max = 7 },
	} {
		policy := DefaultPolicy()
		spoil(&policy)
		if err := policy.Validate(); err == nil || !strings.HasPrefix(err.Error(), flag) {
			t.Errorf("got %v; want an error about %s", err, flag)
		}
	}
}

func TestToleratesAnyInMode(t *testing.T) {
	policy := DefaultPolicy()
	for name, tc := range map[string]struct {
		toleration      corev1.Toleration
		prefer, enforce bool
	}{
		"everything":       {corev1.Toleration{Operator: "Exists"}, true, true},
		"every NoSchedule": {corev1.Toleration{Operator: "Exists", Effect: "NoSchedule"}, false, true},
		"every NoExecute":  {corev1.Toleration{Operator: "Exists", Effect: "NoExecute"}, false, false},
		"any value":        {policy.AnyValue(), true, true},
		"one value":        {policy.AtLeast(14)[0], false, false},
		"another key":      {corev1.Toleration{Key: "gpu", Operator: "Exists"}, false, false},
	} {
		spec := &corev1.PodSpec{Tolerations: []corev1.Toleration{tc.toleration}}
		if policy.ToleratesAnyInMode(spec, Prefer) != tc.prefer || policy.ToleratesAny(spec) != tc.enforce ||
			policy.ToleratesAnyInMode(spec, Label) {
			t.Errorf("%s: want prefer %t, enforce %t, label false", name, tc.prefer, tc.enforce)
		}
	}
}

package departure

import (
	"strings"
	"testing"
	"time"
	_ "time/tzdata"
)

func TestWindow(t *testing.T) {
	for _, test := range []struct {
		text         string
		open, closed []string
	}{
		{"", []string{"Sun 9 03:00"}, nil},
		{"Mon-Fri 09:00-17:00", []string{"Mon 3 09:00", "Fri 7 16:59"}, []string{"Mon 3 08:59", "Fri 7 17:00", "Sat 8 12:00"}},
		{" mon - FRI, 9 – 17  Europe/Berlin\n", []string{"Mon 3 08:00"}, []string{"Mon 3 16:00"}},
		{"Fri 22:00-04:00 utc", []string{"Fri 7 23:00", "Sat 8 03:59"}, []string{"Fri 7 03:00", "Sat 8 22:00"}},
		{"Saturday, Sunday", []string{"Sat 8 00:00", "Sun 9 23:59"}, []string{"Mon 10 00:00"}},
		{"Fri-Mon", []string{"Sun 9 12:00"}, []string{"Tue 4 12:00"}},
		{"2:30-24:00", []string{"Wed 5 23:59"}, []string{"Wed 5 02:29"}},
		{"22:00-06:00", []string{"Wed 5 05:59"}, []string{"Wed 5 06:00"}},
		{"22-6", []string{"Wed 5 05:59"}, []string{"Wed 5 06:00"}},
		{"09:00-05:00", []string{"Wed 5 04:59"}, []string{"Wed 5 05:00"}},
		{"11:00-10:00", []string{"Wed 5 09:59"}, []string{"Wed 5 10:00"}},
		{"9-0", []string{"Wed 5 23:59"}, []string{"Wed 5 00:00"}},
		{"9-17 America/Lima", []string{"Wed 5 14:00"}, []string{"Wed 5 13:59"}},
		{"9am-5pm", []string{"Wed 5 09:00", "Wed 5 16:59"}, []string{"Wed 5 08:59", "Wed 5 17:00"}},
		{"Mon, 9:30 AM - 5 PM, America/Lima", []string{"Mon 3 14:30", "Mon 3 21:59"}, []string{"Mon 3 14:29", "Mon 3 22:00"}},
		{"10 p.m.-6 a.m. Fri", []string{"Sat 8 05:59"}, []string{"Fri 7 21:59"}},
		{"12am-12pm", []string{"Wed 5 00:00", "Wed 5 11:59"}, []string{"Wed 5 12:00", "Wed 5 23:59"}},
		{"12pm-12am", []string{"Wed 5 12:00", "Wed 5 23:59"}, []string{"Wed 5 00:00", "Wed 5 11:59"}},
		{"11pm-12:30am", []string{"Wed 5 00:29"}, []string{"Wed 5 00:30"}},
		{"Wed 12am-12am", []string{"Wed 5 00:00", "Wed 5 23:59"}, []string{"Thu 6 00:00"}},
	} {
		var w Window
		if err := w.Set(test.text); err != nil {
			t.Errorf("%q: %v", test.text, err)
			continue
		}
		for want, moments := range map[bool][]string{true: test.open, false: test.closed} {
			for _, moment := range moments {
				at, err := time.Parse("Jan 2006 Mon 2 15:04", "Mar 2031 "+moment)
				if err != nil || w.Open(at) != want {
					t.Errorf("%q at %s: open is %t (%v)", test.text, moment, !want, err)
				}
			}
		}
	}
}

func TestBadWindowShowsARightOne(t *testing.T) {
	for _, text := range []string{
		"Mon-Fry 9-17", "9-25", "9:60-10", "9-9", "Mon 9-17 Mars/Olympus", "UTC", "Mon Local", "Mon 1-2 3-4",
		"13pm-5pm", "0am-5am", "9am-9am", "1-5pm", "9am-5",
	} {
		if err := new(Window).Set(text); err == nil || !strings.Contains(err.Error(), "Mon-Fri 09:00-17:00") {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestAmbiguousHoursShowBothReadings(t *testing.T) {
	for text, want := range map[string][2]string{
		"9-5":             {"09:00-17:00", "09:00-05:00"},
		"Mon-Fri 12-1":    {"12:00-13:00", "12:00-01:00"},
		"11-10":           {"11:00-22:00", "11:00-10:00"},
		"9:30 - 5:15 UTC": {"09:30-17:15", "09:30-05:15"},
	} {
		err := new(Window).Set(text)
		for _, reading := range want {
			if err == nil || !strings.Contains(err.Error(), reading) {
				t.Errorf("%q gives %v, without %s", text, err, reading)
			}
			if err := new(Window).Set(reading); err != nil {
				t.Errorf("the remedy for %q is refused: %v", text, err)
			}
		}
	}
}

func FuzzWindow(f *testing.F) {
	f.Add("Mon-Fri 09:00-17:00 Europe/Berlin")
	f.Add("sa,su 22-4")
	f.Add("9:30 AM - 12 a.m.")
	f.Fuzz(func(t *testing.T, text string) {
		var w Window
		if w.Set(text) != nil {
			return
		}
		for m := range 8 * minutesPerDay {
			if w.Open(t0.Add(time.Duration(m) * time.Minute)) {
				return
			}
		}
		t.Errorf("%q is accepted, and never opens", text)
	})
}

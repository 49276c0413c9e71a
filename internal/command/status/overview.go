package status

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/nodesteward/nodesteward/internal/cli"
)

const (
	// roomBesideName is the least that a long name leaves for the rest of its row.
	roomBesideName = 30
	// roomToWrap is the narrowest column that is worth wrapping within.
	roomToWrap = 16
	// leavingShown is how many leaving nodes are shown however many others need attention.
	leavingShown = 3
)

type column struct {
	title string
	cell  func(Node, time.Time) string
}

func timeless(cell func(Node) string) func(Node, time.Time) string {
	return func(n Node, _ time.Time) string { return cell(n) }
}

// columns are those that matter in a state.
// If the screen is narrow, in-service nodes lose theirs from the right, and the others' rows wrap.
func (s State) columns() []column {
	switch s {
	case Attention:
		return []column{{"PROBLEM", Node.trouble}}
	case InService:
		return []column{
			{"AGE", func(n Node, now time.Time) string { return since(n.Born, now) }},
			{"LIFE LEFT", Node.lifeLeft},
			{"PROMISE", func(n Node, now time.Time) string { return remaining(n.ProtectedUntil, now) }},
			{"TYPE", timeless(Node.machineType)},
			{"GROUP", timeless(func(n Node) string { return n.Group })},
			{"AGENT", timeless(Node.agent)},
		}
	case Deleted:
		return []column{{"NOTICE", timeless(Node.notice)}, {"OUTCOME", Node.step}}
	}
	return []column{{"NOTICE", timeless(Node.notice)}, {"PODS", timeless(Node.podsLeft)}, {"DEADLINE", Node.deadline}, {"STEP", Node.step}}
}

func (s State) title() string {
	if s == Attention {
		return "NEEDS ATTENTION"
	}
	return strings.ToUpper(strings.ReplaceAll(string(s), "-", " "))
}

// trouble is a node's problems, and the departure that it is in.
func (n Node) trouble(now time.Time) string {
	parts := slices.Clone(n.Problems)
	if at := slices.Index(parts, notReady); at >= 0 && !n.NotReadySince.IsZero() {
		parts[at] += " for " + since(n.NotReadySince, now)
	}
	if n.Departure == nil && n.RetryAt.After(now) {
		parts = append(parts, "next try "+relative(n.RetryAt, now))
	} else if n.Departure != nil || !n.OtherDrain.IsZero() {
		parts = append(parts, joined(n.notice(), strings.TrimPrefix(strings.TrimPrefix(n.progress(now), blocked), ", ")))
	}
	return strings.Join(parts, "; ")
}

// section is the nodes of one state. Each row is one or more lines.
type section struct {
	state State
	title []string
	rows  [][]string
	shown int
}

// overview adds a section for each state to the lines above it.
func (f Fleet) overview(lines []string, screen cli.Screen) []string {
	nodes := f.ranked()
	domain := commonDomain(nodes)
	if domain != "" {
		lines = append(lines, screen.Wrap("", "Names are shown without "+domain)...)
	}
	nameWidth := len(Attention.title())
	for i := range nodes {
		n := &nodes[i]
		n.Name = cli.Shorten(cli.Escape(strings.TrimSuffix(n.Name, domain)), max(len(Attention.title()), screen.Width-roomBesideName))
		nameWidth = max(nameWidth, utf8.RuneCountInString(n.Name))
	}
	var sections []*section
	for _, state := range states() {
		if own := slices.DeleteFunc(slices.Clone(nodes), func(n Node) bool { return n.State != state }); len(own) > 0 {
			sections = append(sections, newSection(own, nameWidth, screen, f.Time))
		}
	}

	room := math.MaxInt
	if screen.Height > 0 {
		room = screen.Height - len(lines)
	}
	if !share(sections, room) {
		// No note on what is left out is longer than this one, and it follows an empty line.
		share(sections, room-len(f.Totals.notShown(screen))-1)
	}
	hidden := Totals{}
	for _, s := range sections {
		hidden[s.state] = len(s.rows) - s.shown
		if s.shown > 0 {
			lines = paragraphs(lines, slices.Concat(s.title, slices.Concat(s.rows[:s.shown]...)))
		}
	}
	return paragraphs(lines, hidden.notShown(screen))
}

func (t Totals) notShown(screen cli.Screen) []string {
	list := t.list(states()...)
	if list == "" {
		return nil
	}
	return screen.Wrap("", "Not shown (see --all): "+list)
}

// commonDomain is the DNS domain that most names have, with its dot. On EKS it is more than half of each name.
func commonDomain(nodes []Node) (common string) {
	counts := map[string]int{}
	for _, n := range nodes {
		// A name that is an IP address has no domain.
		if _, domain, _ := strings.Cut(n.Name, "."); strings.Trim(domain, "0123456789.") != "" {
			counts["."+domain]++
			if counts["."+domain] > counts[common] {
				common = "." + domain
			}
		}
	}
	return common
}

func newSection(nodes []Node, nameWidth int, screen cli.Screen, now time.Time) *section {
	state := nodes[0].State
	names, cells := []string{state.title()}, make([][]string, len(nodes)+1)
	for _, n := range nodes {
		names = append(names, n.Name)
	}
	var texts []string
	for _, c := range state.columns() {
		if !slices.ContainsFunc(nodes, func(n Node) bool { return c.cell(n, now) != "" }) && texts != nil {
			continue
		}
		cells[0] = append(cells[0], c.title)
		for i, n := range nodes {
			cells[i+1] = append(cells[i+1], c.cell(n, now))
		}
		wider := aligned(cells)
		tooWide := slices.ContainsFunc(wider, func(text string) bool { return nameWidth+2+utf8.RuneCountInString(text) > screen.Width })
		if tooWide && state == InService && texts != nil {
			break
		}
		texts = wider
	}
	// A row wraps within its last column if that has room, and else beside the name.
	fixed := strings.LastIndex(texts[0], cells[0][len(cells[0])-1])
	if fixed < 0 || screen.Width-nameWidth-fixed < roomToWrap {
		fixed = 0
	}
	rows := make([][]string, len(texts))
	for i, text := range texts {
		runes := []rune(text)
		rows[i] = screen.Wrap(fmt.Sprintf("%-*s  %s", nameWidth, names[i], string(runes[:fixed])), string(runes[fixed:]))
	}
	return &section{state: state, title: rows[0], rows: rows[1:]}
}

// share gives the lines that there is room for to the sections in their order, and reports whether all rows fit.
func share(sections []*section, room int) bool {
	grow := func(s *section, limit int) bool {
		for ; s.shown < min(limit, len(s.rows)); s.shown++ {
			need := len(s.rows[s.shown])
			if s.shown == 0 {
				need += 1 + len(s.title)
			}
			if need > room {
				return false
			}
			room -= need
		}
		return true
	}
	for _, s := range sections {
		s.shown = 0
		grow(s, map[State]int{Attention: 1, Leaving: leavingShown}[s.state])
	}
	for _, s := range sections {
		if !grow(s, len(s.rows)) {
			return false
		}
	}
	return true
}

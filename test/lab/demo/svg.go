package demo

import (
	"fmt"
	"html"
	"strings"
	"time"
)

// The picture's layout, in pixels.
const (
	width, plotLeft, plotRight = 900, 306, 880
	plotTop, rowHeight         = 120, 26
	barHeight                  = 14
)

// The picture brings its own background, so it reads on light and dark pages alike.
const style = `<style>
text { font: 12px system-ui, "Segoe UI", Helvetica, Arial, sans-serif; fill: #1f2328 }
.title { font-size: 16px; font-weight: 600 } .name { font-weight: 600 } .note { fill: #59636e }
.up { fill: #a8c7e8 } .stopping { fill: #e69f00 } .forced { fill: #c2410c } .out { fill: #d8dde3 }
.ready { fill: #00795c } .served { fill: #8fd3bd } .failed { fill: #a40e26 } .inverse { fill: #fff; font-weight: 600 }
.starting { stroke: #00795c; stroke-width: 2 } .grid { stroke: #e6e9ed } .notice { stroke: #1f2328 }
</style>
`

// canvas draws a Timeline, one row after another.
type canvas struct {
	strings.Builder
	*Timeline
	y float64
}

// SVG draws the timeline.
func (t *Timeline) SVG() []byte {
	c := &canvas{Timeline: t, y: plotTop}
	rows := len(t.Pods) + 6
	bottom := float64(plotTop + rows*rowHeight)
	fmt.Fprintf(c, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %.0f" role="img">`+"\n", width, bottom+52)
	fmt.Fprintf(c, "<title>%s</title>\n%s", html.EscapeString(strings.Join(strings.Fields(t.Summary()), " ")), style)
	c.WriteString(`<rect width="100%" height="100%" rx="6" fill="#fff"/>` + "\n")
	c.text(20, 30, "title", "A node leaves on a spot notice. With surge, its single-replica service loses no request")
	c.text(20, 70, "note", fmt.Sprintf("One run of make demo: a real control plane, simulated kubelets, short waits and a notice of %.0f s.", t.since(t.Deadline)))
	c.text(20, 52, "summary", t.podSummary())
	c.axis(bottom)

	c.requests(surgeOn, "requests, with surge")
	c.requests(surgeOff, "requests, with surge off")
	c.y += rowHeight / 2
	for _, move := range t.Pods {
		c.pod(move)
	}
	c.y += rowHeight / 2
	c.row("traffic", "HAProxy follows /lb-health")
	c.bar(time.Time{}, t.OutOfBalancer, "up")
	c.after(t.OutOfBalancer, "note", "out of the balancer")
	c.row("kubelet", "stopped once the node is empty")
	c.bar(time.Time{}, t.KubeletStopped, "up")
	c.after(t.KubeletStopped, "note", "stopped")
	c.row("Node", "lingers for slow balancers")
	c.bar(time.Time{}, t.Marked, "up")
	c.bar(t.Marked, t.Deleted, "out")
	c.after(t.Deleted, "note", "deleted")

	c.legend(bottom + 30)
	c.WriteString("</svg>\n")
	return []byte(c.String())
}

// x places a time. The plot starts a moment before the notice, which is also where the zero time goes.
func (c *canvas) x(at time.Time) float64 {
	const lead = 0.6
	return plotLeft + (max(c.since(at), -lead)+lead)/(c.since(c.End)+lead)*(plotRight-plotLeft)
}

func (c *canvas) axis(bottom float64) {
	for at := c.Notice; at.Before(c.End); at = at.Add(2 * time.Second) {
		class, label := "grid", fmt.Sprintf("%.0f s", c.since(at))
		if at.Equal(c.Notice) {
			class, label = "notice", "notice"
		}
		fmt.Fprintf(c, `<path class="%s" d="M%.1f %dV%.0f"/>`+"\n", class, c.x(at), plotTop-10, bottom)
		fmt.Fprintf(c, `<text class="note" x="%.1f" y="%d" text-anchor="middle">%s</text>`+"\n", c.x(at), plotTop-18, label)
	}
}

func (c *canvas) requests(app, note string) {
	r := c.Requests[app]
	c.row(app, note)
	c.bar(time.Time{}, c.End, "served")
	from, class := c.Notice, "name"
	if len(r.Failed) > 0 {
		first, last := r.outage()
		c.bar(first, last, "failed")
		from, class = first, "inverse"
	}
	c.after(from, class, r.String())
}

func (c *canvas) pod(move Move) {
	c.row(move.App, roles[move.App])
	c.bar(time.Time{}, move.Signalled, "up")
	class := "stopping"
	if move.Overridden {
		class = "forced"
	}
	c.bar(move.Signalled, move.Exited, class)
	if move.To == "" {
		return
	}
	c.replacement(c.x(move.Scheduled), c.x(move.Replaced), c.y-rowHeight/2)
	last := move.Exited
	if move.Replaced.After(last) {
		last = move.Replaced
	}
	c.after(last, "ready", "moved to "+move.To)
}

func (c *canvas) legend(y float64) {
	x := 20.0
	for _, entry := range [][2]string{
		{"up", "in service"}, {"stopping", "evicted, stopping"}, {"forced", "deleted at the last safe moment"}, {"out", "cordoned"},
	} {
		fmt.Fprintf(c, `<rect class="%s" x="%.0f" y="%.0f" width="18" height="%d" rx="2"/>`+"\n", entry[0], x, y-11, barHeight)
		c.text(x+24, y, "note", entry[1])
		x += 56 + 6*float64(len(entry[1]))
	}
	c.replacement(x, x+24, y-4)
	c.text(x+35, y, "note", "replacement starting, then ready")
}

// row starts the next row. The calls that follow draw in it.
func (c *canvas) row(name, note string) {
	c.y += rowHeight
	c.text(20, c.baseline(), "name", name)
	c.text(92, c.baseline(), "note", note)
}

func (c *canvas) baseline() float64 { return c.y - rowHeight/2 + 4 }

func (c *canvas) bar(from, to time.Time, class string) {
	fmt.Fprintf(c, `<rect class="%s" x="%.1f" y="%.0f" width="%.1f" height="%d"/>`+"\n",
		class, c.x(from), c.y-(rowHeight+barHeight)/2, c.x(to)-c.x(from), barHeight)
}

func (c *canvas) replacement(from, to, y float64) {
	fmt.Fprintf(c, `<path class="starting" d="M%.1f %.0fH%.1f"/>`+"\n", from, y, to)
	fmt.Fprintf(c, `<circle class="ready" cx="%.1f" cy="%.0f" r="5" stroke="#fff" stroke-width="1.5"/>`+"\n", to, y)
}

func (c *canvas) after(at time.Time, class, text string) {
	c.text(c.x(at)+9, c.baseline(), class, text)
}

func (c *canvas) text(x, y float64, class, text string) {
	fmt.Fprintf(c, `<text class="%s" x="%.1f" y="%.0f">%s</text>`+"\n", class, x, y, html.EscapeString(text))
}

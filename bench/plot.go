//go:build linux

package main

import (
	"errors"
	"fmt"
	"html"
	"math"
	"strconv"
	"strings"
)

// A panel's axes, and the room for it with its labels, in pixels.
const (
	axesWidth, axesHeight   = 380.0, 230.0
	panelWidth, panelHeight = 470.0, 305.0
	legendHeight            = 40.0
)

// Colours that stay apart for colour-blind readers, and dashes for lines that coincide.
var pens = map[string]struct{ colour, dashes string }{
	"send": {"#0072b2", "none"}, "write": {"#d55e00", "none"}, "read": {"#009e73", "5 3"},
}

// markers are the peers' shapes, as paths from their centre.
var markers = []struct{ peer, path string }{{"UCX", "m0 -6l6 6l-6 6l-6 -6z"}, {"libfabric", "m-4 -4h8v8h-8z"}}

type panel struct {
	title string
	lines map[string][]point // by operation
	marks []mark
}

// A mark is a peer's figure at the one size where it is measured.
type mark struct {
	op, path string
	point
}

// plot draws the sweeps as SVG: a row for each transport, latency beside bandwidth.
func plot(results []result) (string, error) {
	var panels []panel
	for _, t := range transports {
		for _, test := range []string{"lat", "bw"} {
			if p := newPanel(t, test, results); len(p.lines) > 0 {
				panels = append(panels, p)
			}
		}
	}
	if panels == nil {
		return "", errors.New("no sweep gave figures, so there is nothing to plot")
	}
	var s canvas
	width, height := 2*panelWidth, legendHeight+panelHeight*float64((len(panels)+1)/2)
	fmt.Fprintf(&s, `<svg xmlns="http://www.w3.org/2000/svg" width="%g" height="%g" viewBox="0 0 %[1]g %[2]g" font-family="sans-serif" font-size="12">
<title>Latency and bandwidth against size</title>
<rect width="100%%" height="100%%" fill="white"/>
`, width, height)
	s.legend()
	for i, p := range panels {
		p.draw(&s, 65+panelWidth*float64(i%2), legendHeight+30+panelHeight*float64(i/2))
	}
	return s.String() + "</svg>\n", nil
}

func newPanel(t transport, test string, results []result) panel {
	byName := map[string]result{}
	for _, r := range results {
		byName[r.name] = r
	}
	p := panel{title: t.name + ": bandwidth, MB/s", lines: map[string][]point{}}
	for _, op := range operations {
		if points := byName[sweepName(t, op, test)].points; points != nil {
			p.lines[op] = points
		}
		if test == "bw" {
			p.markPeers(byName[t.name+"/"+op], bandwidth, op, mib)
		}
	}
	if test == "lat" {
		p.title = t.name + ": latency, µs (weft p50, peers mean)"
		p.markPeers(byName[t.name+"/latency"], meanLatency, "send", 64)
	}
	return p
}

// markPeers marks the best of each peer's variants.
func (p *panel) markPeers(r result, m metric, op string, size int) {
	for _, shape := range markers {
		best := 0.0
		for _, s := range r.stand(anywhere, 1) { // as the sweeps are
			if s.lack == "" && strings.HasPrefix(s.name, shape.peer) && (best == 0 || m.gain(s.median, best) > 1) {
				best = s.median
			}
		}
		if best > 0 {
			p.marks = append(p.marks, mark{op, shape.path, point{Size: size, Median: best}})
		}
	}
}

// draw puts both axes on log scales, with their top left corner at left, top.
func (p *panel) draw(s *canvas, left, top float64) {
	low, high, largest := math.Inf(1), math.Inf(-1), 2
	cover := func(at point) {
		low, high, largest = min(low, math.Log10(at.Median)), max(high, math.Log10(at.Median)), max(largest, at.Size)
	}
	for _, points := range p.lines {
		for _, at := range points {
			cover(at)
		}
	}
	for _, m := range p.marks {
		cover(m.point)
	}
	low, high = math.Floor(low), math.Floor(high)+1
	x := func(size int) float64 { return left + axesWidth*math.Log(float64(size))/math.Log(float64(largest)) }
	y := func(v float64) float64 { return top + axesHeight*(high-math.Log10(v))/(high-low) }

	s.text(left, top-10, `font-weight="bold"`, p.title)
	for decade := low; decade <= high; decade++ {
		v := math.Pow10(int(decade))
		s.path(fmt.Sprintf("M%.1f %.1fh%g", left, y(v), axesWidth), `stroke="#ddd"`)
		s.text(left-6, y(v)+4, `text-anchor="end"`, strconv.FormatFloat(v, 'f', -1, 64))
	}
	for size := 1; size <= largest; size *= 16 {
		s.path(fmt.Sprintf("M%.1f %gv%g", x(size), top, axesHeight), `stroke="#ddd"`)
		s.text(x(size), top+axesHeight+17, `text-anchor="middle"`, sizeName(size))
	}
	for _, op := range operations {
		var corners []string
		for _, at := range p.lines[op] {
			corners = append(corners, fmt.Sprintf("%.1f %.1f", x(at.Size), y(at.Median)))
		}
		if corners != nil {
			s.line(op, "M"+strings.Join(corners, "L"))
		}
	}
	for _, m := range p.marks {
		s.marker(x(m.Size), y(m.Median), m.path, pens[m.op].colour)
	}
}

type canvas struct{ strings.Builder }

func (s *canvas) text(x, y float64, style, words string) {
	fmt.Fprintf(s, "<text x=\"%.1f\" y=\"%.1f\" %s>%s</text>\n", x, y, style, html.EscapeString(words))
}

func (s *canvas) path(d, style string) { fmt.Fprintf(s, "<path d=%q fill=\"none\" %s/>\n", d, style) }

func (s *canvas) line(op, d string) {
	s.path(d, fmt.Sprintf(`stroke=%q stroke-dasharray=%q stroke-width="2" stroke-linejoin="round"`, pens[op].colour, pens[op].dashes))
}

func (s *canvas) marker(x, y float64, shape, colour string) {
	s.path(fmt.Sprintf("M%.1f %.1f%s", x, y, shape), fmt.Sprintf(`stroke=%q stroke-width="1.5"`, colour))
}

func (s *canvas) legend() {
	x := 65.0
	for _, op := range operations {
		s.line(op, fmt.Sprintf("M%g 22h26", x))
		s.text(x+32, 26, "", "weft "+op)
		x += 125
	}
	for _, m := range markers {
		s.marker(x+6, 22, m.path, "black")
		s.text(x+18, 26, "", m.peer)
		x += 80
	}
	s.text(x+15, 26, `fill="#555"`, "(a peer has its operation's colour)")
}

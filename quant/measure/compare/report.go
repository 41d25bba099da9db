package main

import (
	"cmp"
	"errors"
	"fmt"
	"html"
	"slices"
	"strings"
)

type report struct {
	Threads int    `json:"threads"`
	Lines   []line `json:"rows"`
}

func (r report) failures() (err error) {
	for _, l := range r.Lines {
		for _, c := range l.Cells {
			if c.Error != "" {
				err = errors.Join(err, fmt.Errorf("%s could not run %q on %s: %s", c.Engine, l.Work, l.Model, c.Error))
			}
		}
	}
	return err
}

func (r report) caption() string {
	return fmt.Sprintf("Median tokens/s at %d threads, each peer at its best setting", r.Threads)
}

func (r report) markdown() string {
	if len(r.Lines) == 0 {
		return ""
	}
	head := []string{"Model", "Work", "pipit"}
	for _, peer := range r.Lines[0].Cells[1:] {
		head = append(head, peer.Engine, "× "+peer.Engine)
	}
	head = append(head, "Read GB/s")
	table := tableRow(head) + "|---|---|" + strings.Repeat("--:|", len(head)-2) + "\n"
	for _, l := range r.Lines {
		table += tableRow(l.columns())
	}
	return r.caption() + ".\n\n" + table
}

func (l line) columns() []string {
	own := l.Cells[0].TPS
	columns := []string{l.Model, l.Work, figure(own)}
	for _, peer := range l.Cells[1:] {
		ratio := "n/a"
		if own > 0 && peer.TPS > 0 {
			ratio = fmt.Sprintf("%.2f", own/peer.TPS)
		}
		columns = append(columns, figure(peer.TPS), ratio)
	}
	return append(columns, figure(l.ReadGBps))
}

func tableRow(cells []string) string {
	text := "|"
	for _, c := range cells {
		text += " " + strings.ReplaceAll(c, "|", `\|`) + " |"
	}
	return text + "\n"
}

func figure(v float64) string {
	if v == 0 {
		return "n/a"
	}
	return fmt.Sprintf("%.1f", v)
}

// The chart's layout, in pixels.
const chartWidth, margin, labelWidth, longestBar, lineHeight = 640, 12, 110, 440, 18

// svg draws a group of bars for each line, scaled to that line's fastest engine.
func (r report) svg() string {
	var body strings.Builder
	y := margin + lineHeight
	drawText(&body, margin, y, "normal", r.caption())
	for _, l := range r.Lines {
		y += lineHeight * 3 / 2
		drawText(&body, margin, y, "bold", l.Model+": "+l.Work)
		fastest := slices.MaxFunc(l.Cells, func(a, b cell) int { return cmp.Compare(a.TPS, b.TPS) }).TPS
		for i, c := range l.Cells {
			y += lineHeight
			drawBar(&body, y, c, fastest, i == 0)
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">
<rect width="100%%" height="100%%" fill="white"/>
%s</svg>
`, chartWidth, y+margin, body.String())
}

func drawBar(w *strings.Builder, y int, c cell, fastest float64, own bool) {
	length, color := int(longestBar*c.TPS/cmp.Or(fastest, 1)), "#a8adb3"
	if own {
		color = "#1f6fb2"
	}
	drawText(w, margin, y, "normal", c.Engine)
	fmt.Fprintf(w, `<rect x="%d" y="%d" width="%d" height="14" fill="%s"/>`+"\n", margin+labelWidth, y-12, length, color)
	drawText(w, margin+labelWidth+length+6, y, "normal", figure(c.TPS))
}

func drawText(w *strings.Builder, x, y int, weight, text string) {
	fmt.Fprintf(w, `<text x="%d" y="%d" font-weight="%s">%s</text>`+"\n", x, y, weight, html.EscapeString(text))
}

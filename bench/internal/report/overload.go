package report

import (
	"fmt"
	"math"
	"slices"
	"time"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

// An Overload records how each strategy did as the load rose.
type Overload struct {
	Database string
	Capacity float64 // Capacity is in queries a second.
	Deadline time.Duration
	Steps    []Step // There is at least one step, and the lowest load is first.
}

// A Step is one strategy under one load. A figure that it does not have is NaN.
type Step struct {
	Name                  string
	Load                  float64 // Load is a multiple of the capacity.
	Useful                float64 // Useful is in answers a second.
	UsefulP99, RefusedP99 float64 // These are in milliseconds.
	Wasted                float64 // Wasted is a share of the queries.
}

// A pen draws one strategy's line.
type pen struct {
	name   string
	line   draw.LineStyle
	marker draw.GlyphStyle
}

// pens returns a pen for each strategy. Lines often coincide, so each is thinner than the one
// beneath it.
func (o *Overload) pens() (pens []pen) {
	for _, s := range o.Steps {
		if s.Load != o.Steps[0].Load {
			break
		}
		c := others[len(pens)%len(others)]
		width := vg.Length(max(3.5-2*float64(len(pens)), 1.5))
		if isCorral(s.Name) {
			c, width = teal, 1.75
		}
		pens = append(pens, pen{
			name:   s.Name,
			line:   draw.LineStyle{Color: c, Width: width},
			marker: draw.GlyphStyle{Color: c, Radius: width + 0.75, Shape: draw.CircleGlyph{}},
		})
	}
	return pens
}

func (pen pen) dotted() pen {
	pen.line.Dashes = []vg.Length{2, 2}
	pen.marker.Shape = draw.RingGlyph{}
	return pen
}

// trace plots one figure of pen's strategy against the load, and reports whether there were any
// points.
func (o *Overload) trace(p *plot.Plot, pen pen, figure func(Step) float64) bool {
	var points plotter.XYs
	for _, s := range o.Steps {
		if s.Name == pen.name && !math.IsNaN(figure(s)) {
			points = append(points, plotter.XY{X: s.Load, Y: figure(s)})
		}
	}
	if len(points) > 0 {
		p.Add(&plotter.Line{XYs: points, LineStyle: pen.line}, &plotter.Scatter{XYs: points, GlyphStyle: pen.marker})
	}
	return len(points) > 0
}

// panel returns an empty plot against the load, whose Y axis is marked in quarters of top.
func (o *Overload) panel(title string, top float64) *plot.Plot {
	p := newPlot()
	restyle(&p.Title.TextStyle, 11)
	p.Title.Text = title
	p.Title.Padding = 8
	p.X.Label.Text = "load, in times the capacity"
	var loads, quarters plot.ConstantTicks
	for _, s := range o.Steps {
		loads = append(loads, plot.Tick{Value: s.Load, Label: fmt.Sprint(s.Load)})
	}
	for i := range 5 {
		quarters = append(quarters, plot.Tick{Value: top * float64(i) / 4, Label: number(top * float64(i) / 4)})
	}
	p.X.Scale = plot.LogScale{}
	p.X.Tick.Marker = slices.Compact(loads)
	p.Y.Tick.Marker = quarters
	p.X.Min = loads[0].Value / 1.1
	p.X.Max = o.Steps[len(o.Steps)-1].Load * 1.1
	p.Y.Min = -top * 0.04
	p.Y.Max = top * 1.04 // The margin leaves room for markers, so that the panels stay level.
	addGrid(p)
	return p
}

func (o *Overload) chart() (string, error) {
	useful := o.panel("Useful answers a second", o.Capacity)
	p99 := o.panel("p99 of useful answers, ms", o.Deadline.Seconds()*1000)
	wasted := o.panel("Wasted queries, %", 100)
	var legend []pen
	for _, pen := range o.pens() {
		legend = append(legend, pen)
		o.trace(useful, pen, func(s Step) float64 { return s.Useful })
		o.trace(p99, pen, func(s Step) float64 { return s.UsefulP99 })
		o.trace(wasted, pen, func(s Step) float64 { return 100 * s.Wasted })
		if refusals := pen.dotted(); o.trace(p99, refusals, func(s Step) float64 { return s.RefusedP99 }) {
			refusals.name += ", p99 of refusals"
			legend = append(legend, refusals)
		}
	}
	return render(func(area draw.Canvas) {
		panels := []*plot.Plot{useful, p99, wasted}
		tiles := draw.Tiles{Rows: 1, Cols: len(panels), PadX: 18, PadTop: 46, PadBottom: 26}
		for i, p := range panels {
			p.Draw(tiles.At(area, i, 0))
		}
		o.drawHeading(area)
		drawLegend(area, legend)
	}, 620, 290, 10)
}

func lettering(size vg.Length, x text.XAlignment) text.Style {
	style := text.Style{Handler: plot.DefaultTextHandler, XAlign: x, YAlign: text.YCenter}
	restyle(&style, size)
	return style
}

func (o *Overload) drawHeading(area draw.Canvas) {
	facts := fmt.Sprintf("Database: %s. Capacity: %s queries a second. Deadline: %v.", o.Database, number(o.Capacity), o.Deadline)
	area.FillText(lettering(13, text.XCenter), vg.Point{X: area.Center().X, Y: area.Max.Y - 7},
		"More misses than the database can serve")
	area.FillText(lettering(10, text.XCenter), vg.Point{X: area.Center().X, Y: area.Max.Y - 25}, facts)
}

// drawLegend names the pens in a row, in the middle of area's bottom edge.
func drawLegend(area draw.Canvas, pens []pen) {
	const stroke, space, gap = 24, 5, 20
	style := lettering(10, text.XLeft)
	at := vg.Point{X: area.Center().X + gap/2, Y: area.Min.Y + 5}
	for _, pen := range pens {
		at.X -= (stroke + space + style.Width(pen.name) + gap) / 2
	}
	for _, pen := range pens {
		area.StrokeLine2(pen.line, at.X, at.Y, at.X+stroke, at.Y)
		area.DrawGlyph(pen.marker, at.Add(vg.Point{X: stroke / 2}))
		area.FillText(style, at.Add(vg.Point{X: stroke + space}), pen.name)
		at.X += stroke + space + style.Width(pen.name) + gap
	}
}

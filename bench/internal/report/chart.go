package report

import (
	"cmp"
	"errors"
	"fmt"
	"image/color"
	"io"
	"slices"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

var (
	ink       = color.RGBA{0x1f, 0x29, 0x37, 0xff}
	gridColor = color.RGBA{0xe2, 0xe6, 0xeb, 0xff}
	grey      = color.RGBA{0xa8, 0xb1, 0xbd, 0xff}
	teal      = color.RGBA{0x0b, 0x84, 0x7a, 0xff}
	others    = []color.Color{color.RGBA{0xc2, 0x41, 0x0c, 0xff}, color.RGBA{0x6d, 0x5b, 0xb8, 0xff}}
)

func isCorral(name string) bool { return strings.HasPrefix(name, "Corral") }

func restyle(style *text.Style, size vg.Length) {
	style.Font = font.Font{Typeface: "Liberation", Variant: "Sans", Size: size}
	style.Color = ink
}

func newPlot() *plot.Plot {
	p := plot.New()
	restyle(&p.Title.TextStyle, 13)
	for _, axis := range []*plot.Axis{&p.X, &p.Y} {
		restyle(&axis.Label.TextStyle, 10)
		restyle(&axis.Tick.Label, 10)
		axis.Width = 0
		axis.Tick.Length = 0
		axis.Label.Padding = 6
	}
	return p
}

// addLabel writes a label to the right of a point.
func addLabel(p *plot.Plot, at plotter.XY, label string, c color.Color) error {
	labels, err := plotter.NewLabels(plotter.XYLabels{XYs: plotter.XYs{at}, Labels: []string{label}})
	if err != nil {
		return err
	}
	restyle(&labels.TextStyle[0], 10)
	labels.TextStyle[0].Color = c
	labels.TextStyle[0].YAlign = text.YCenter
	labels.Offset.X = 5
	p.Add(labels)
	return nil
}

// addGrid draws a faint line across p at each tick of its Y axis.
func addGrid(p *plot.Plot) {
	grid := plotter.NewGrid()
	grid.Vertical.Color = nil
	grid.Horizontal.Color = gridColor
	p.Add(grid)
}

// render returns what paint draws as an svg element.
func render(paint func(draw.Canvas), width, height, margin vg.Length) (string, error) {
	canvas := vgsvg.New(width, height)
	area := draw.New(canvas)
	area.SetColor(color.White)
	area.Fill(area.Path())
	paint(draw.Crop(area, margin, -margin-8, margin, -margin))
	var out strings.Builder
	if _, err := canvas.WriteTo(&out); err != nil {
		return "", err
	}
	_, svg, _ := strings.Cut(out.String(), "<svg")
	// The text was laid out in Liberation Sans, whose widths are Arial's.
	return "<svg" + strings.ReplaceAll(svg, "font-family:Liberation Sans", "font-family:Liberation Sans,Arial,sans-serif"), nil
}

// bars draws the table's Chart column.
func (t *Table) bars() (string, error) {
	p := newPlot()
	var names []string
	for _, row := range slices.Backward(t.Rows) {
		v := row.Values[t.Chart]
		bar, err := plotter.NewBarChart(plotter.Values{v}, 13)
		if err != nil {
			return "", err
		}
		bar.Horizontal = true
		bar.XMin = float64(len(names))
		bar.Color = grey
		bar.LineStyle.Width = 0
		if isCorral(row.Name) {
			bar.Color = teal
		}
		p.Add(bar)
		if err := addLabel(p, plotter.XY{X: v, Y: bar.XMin}, number(v), ink); err != nil {
			return "", err
		}
		names = append(names, row.Name)
	}
	p.NominalY(names...)
	p.X.Min = 0
	p.X.Tick.Marker = plot.ConstantTicks{}
	p.X.Label.Text = t.title(t.Chart)
	return render(p.Draw, 620, vg.Length(20*len(names)+28), 2)
}

// WriteSVG writes the chart of an overload, or else of database queries during a stampede.
func (r *Report) WriteSVG(w io.Writer) error {
	chart := r.timeline
	if r.Overload != nil {
		chart = r.Overload.chart
	}
	svg, err := chart()
	if err == nil {
		_, err = io.WriteString(w, svg)
	}
	return err
}

func (r *Report) timeline() (string, error) {
	if len(r.Stampede) == 0 {
		return "", errors.New("this run had no stampede to draw")
	}
	p := newPlot()
	p.Title.Text = "Database queries during a stampede"
	p.Title.Padding = 12
	p.X.Label.Text = "milliseconds since the herd was released"
	p.Y.Label.Text = "queries so far"
	addGrid(p)

	// Draw the lowest line first, so that each label can be placed clear of the one below.
	series := slices.SortedStableFunc(slices.Values(r.Stampede), func(a, b Series) int {
		return cmp.Compare(len(a.Queries), len(b.Queries))
	})
	end := slices.MaxFunc(series, func(a, b Series) int { return cmp.Compare(a.End, b.End) }).End
	gap := float64(len(series[len(series)-1].Queries)) / 16
	clear := 0.0
	for i, s := range series {
		c := others[(len(series)-1-i)%len(others)]
		if isCorral(s.Name) {
			c = teal
		}
		at := plotter.XY{X: end, Y: max(float64(len(s.Queries)), clear)}
		label := fmt.Sprintf("%s: %s, done in %s ms", s.Name, number(float64(len(s.Queries))), number(s.End))
		if err := errors.Join(addSteps(p, s.Queries, end, c), addLabel(p, at, label, c)); err != nil {
			return "", err
		}
		clear = at.Y + gap
	}
	return render(p.Draw, 620, 290, 10)
}

// addSteps draws the running count of events.
func addSteps(p *plot.Plot, events []float64, end float64, c color.Color) error {
	points := plotter.XYs{{}}
	for i, at := range events {
		if last := &points[len(points)-1]; i > 0 && at-last.X < end/1000 { // Merge steps that are too close to see.
			last.Y++
		} else {
			points = append(points, plotter.XY{X: at, Y: float64(i + 1)})
		}
	}
	line, err := plotter.NewLine(append(points, plotter.XY{X: end, Y: float64(len(events))}))
	if err != nil {
		return err
	}
	line.StepStyle = plotter.PostStep
	line.Color = c
	line.Width = 1.75
	p.Add(line)
	return nil
}

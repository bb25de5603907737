package report

import (
	_ "embed" // The page template is embedded.
	"html/template"
	"io"
)

//go:embed page.html
var pageHTML string

var page = template.Must(template.New("page").Funcs(template.FuncMap{
	"isCorral": isCorral,
	"bars":     func(t *Table) (template.HTML, error) { return inline(t.bars()) },
	"overload": func(o *Overload) (template.HTML, error) { return inline(o.chart()) },
	"timeline": func(r *Report) (template.HTML, error) { return inline(r.timeline()) },
}).Parse(pageHTML))

// inline marks a chart as safe HTML. The plotting library has escaped its text.
func inline(svg string, err error) (template.HTML, error) { return template.HTML(svg), err }

// WriteHTML writes r as one page that needs no other file.
func (r *Report) WriteHTML(w io.Writer) error { return page.Execute(w, r) }

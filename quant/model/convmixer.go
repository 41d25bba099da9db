package model

import "github.com/pipit/pipit/quant/kernel"

// ShortConv is the shape of a gated short convolution. shortconv.in_proj gives b, c and x,
// and shortconv.out_proj takes c × convolution(b × x).
type ShortConv struct {
	Taps int
}

func (s ShortConv) list(all *shapes, c *Config, name namer) {
	all.need(name("shortconv.in_proj.weight"), c.Width, 3*c.Width)
	all.need(name("shortconv.conv.weight"), s.Taps, c.Width)
	all.need(name("shortconv.out_proj.weight"), c.Width, c.Width)
}

func (ShortConv) layOut(l *loader, c *Config, name namer, before norm) mixer {
	return &shortConv{
		in:          l.projection(before, name("shortconv.in_proj")),
		convolution: l.convolution(name("shortconv.conv.weight"), c.Width),
		out:         l.projection(norm{}, name("shortconv.out_proj")),
	}
}

// shortConv is a loaded [ShortConv]. In a row of Model.heads, b × x replaces b, and the result replaces x.
type shortConv struct {
	convolution
	in, out projection
	job     func(task, worker int)
}

// convChannels go to a task: few enough that a batch's rows of them stay in the L2 cache.
const convChannels = 256

func (s *shortConv) expect(m *Model) {
	m.expect(m.limits.Batch, &s.in, &s.out)
	m.headsWidth, s.job = max(m.headsWidth, s.in.rows()), func(task, _ int) { s.task(m, task) }
}

func (s *shortConv) mix(m *Model, r roles) {
	if r&answers != 0 {
		m.project(&s.in, s.in.parts, m.stream, m.heads, kernel.Replace)
		m.run(len(m.courses)*((s.width+convChannels-1)/convChannels), s.job)
		m.addTo(m.stream, &s.out, m.heads.From(0, 2*s.width))
	}
}

func (s *shortConv) task(m *Model, task int) {
	t, col := s.trail(m, &m.courses[task%len(m.courses)]), task/len(m.courses)*convChannels
	count, b := min(convChannels, s.width-col), m.heads.From(t.row, col)
	c, x := b.From(0, s.width), b.From(0, 2*s.width)
	for i := range t.end - t.position {
		m.tier.ScaleColumns(b.From(i, 0), 1, x.Row(i, count))
	}
	t.convolve(x, t.position, col, count)
	t.save(col, count)
	for i := range t.end - t.position {
		m.tier.ScaleColumns(x.From(i, 0), 1, c.Row(i, count))
	}
}

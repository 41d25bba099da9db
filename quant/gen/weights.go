package main

import (
	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/packing"
)

const cacheLine = 64

// step gives access to the weights of one step of a panel. v picks the vector of rows.
type step struct {
	codes  func(word, v int) *value  // four columns as bytes; in a float format, one column
	factor func(index, v int) *value // in the order of packing.Format.Factors
}

// panel reads the weights of a format, packed or unpacked.
type panel struct {
	kit
	packing.Format
}

// wordBytes is the size of one word for every row.
func (p panel) wordBytes() int { return packing.Vectors * p.bytes() }

// word locates the index-th word from a, for one vector of rows.
func (p panel) word(a address, index, v int) address {
	return a.plus(index*p.wordBytes() + v*p.bytes())
}

// factors is the number of words before the codes of an unpacked step.
func (p panel) factors() int {
	if p.Float() {
		return 0
	}
	return p.Factors()
}

// codeWords is the number of words that follow them.
func (p panel) codeWords() int { return p.Step() / 4 }

func (p panel) unpackedBytes() int { return (p.factors() + p.codeWords()) * p.wordBytes() }

// unpacked describes the unpacked step at a.
func (p panel) unpacked(a address) step {
	return step{
		codes:  func(word, v int) *value { return load(p.word(a, p.factors()+word, v)) },
		factor: func(index, v int) *value { return load(p.word(a, index, v)) },
	}
}

// expandedBytes is the scratch memory that block needs.
func (p panel) expandedBytes() int {
	if p.Scale.Field == nil {
		return 0
	}
	return p.Weights / packing.Step * p.Factors() * p.wordBytes()
}

// strips points into a packed panel: one pointer for each of the machine's streams.
type strips []*value

// open finds the strips of the panel at w, which it uses up. They are "apart" bytes apart.
func (k kit) open(w *value) strips {
	if k.streams() == 1 {
		return strips{w}
	}
	return strips{w, k.offset(w, k.arg("apart"))}
}

// openPanel is open, but a narrow panel is unpacked, and so in one piece.
func (p panel) openPanel(w *value) strips {
	if p.Narrow {
		return strips{w}
	}
	return p.open(w)
}

// stripRows is the number of rows in a strip.
func (k kit) stripRows() int { return packing.Vectors * k.lanes() / k.streams() }

// packed locates a vector's elements of the given size, which come after rowBytes of each row.
func (k kit) packed(w strips, rowBytes, size, v int) address {
	row := v * k.lanes()
	return w[row/k.stripRows()].at(rowBytes*k.stripRows() + row%k.stripRows()*size)
}

// block calls use for each step of the packed block at w, and moves w past it.
func (p panel) block(w strips, scratch address, use func(step)) {
	switch {
	case p.Narrow:
		p.stream(w, p.streams()*p.BlockBytes(), func() { use(p.unpacked(w[0].at(0))) })
	case p.Float():
		p.stream(w, p.BlockBytes(), func() { use(step{codes: p.floats(w)}) })
	case p.Weights == packing.Step:
		p.stream(w, p.BlockBytes(), func() { use(step{p.planes(w, p.HeaderBytes()), p.halves(w)}) })
	case p.Scale.Field == nil:
		header := each(len(w), func(i int) *value { return p.clone(w[i]) })
		p.stream(w, p.HeaderBytes(), func() {})
		p.steps(w, p.halves(header), use)
	default:
		p.stream(w, p.HeaderBytes(), func() { p.expand(w, scratch) })
		next := p.clone(scratch.base)
		p.steps(w, p.unpacked(next.at(scratch.offset)).factor, func(s step) {
			use(s)
			p.advance(next, p.Factors()*p.wordBytes())
		})
	}
}

func (p panel) steps(w strips, factor func(index, v int) *value, use func(step)) {
	p.repeat(p.integer(p.Weights/packing.Step), func() {
		p.stream(w, p.StepBytes(), func() { use(step{p.planes(w, 0), factor}) })
	})
}

// stream runs body on the next rowBytes of each row, having asked for what lies further on.
func (p panel) stream(w strips, rowBytes int, body func()) {
	for offset := 0; offset < rowBytes*p.stripRows(); offset += cacheLine {
		for _, strip := range w {
			p.prefetch(strip.at(p.lookAhead() + offset))
		}
	}
	body()
	for _, strip := range w {
		p.advance(strip, rowBytes*p.stripRows())
	}
}

func (p panel) floats(w strips) func(column, v int) *value {
	return func(column, v int) *value {
		at := p.packed(w, column*p.Bytes, p.Bytes, v)
		switch p.Layout {
		case quant.F16.Layout():
			return p.loadHalves(at)
		case quant.BF16.Layout():
			return p.loadBFloats(at)
		}
		return load(at)
	}
}

func (p panel) halves(header strips) func(index, v int) *value {
	return func(index, v int) *value { return p.loadHalves(p.packed(header, 2*index, 2, v)) }
}

// shared returns a loader for words that are read several times running.
func (p panel) shared() func(address) *value {
	held := map[address]*value{}
	return func(a address) *value {
		if p.foldsLoads() {
			return load(a)
		}
		if held[a] == nil {
			held[a] = p.hold(load(a))
		}
		return held[a]
	}
}

// planes gathers the codes of the packed step that starts skip bytes into each row.
func (p panel) planes(w strips, skip int) func(word, v int) *value {
	fetch := p.shared()
	return func(word, v int) *value {
		at := func(index int) address { return p.packed(w, skip+4*index, 4, v) }
		if p.Code.Signed {
			return load(at(word))
		}
		var parts []*value
		first, to := 0, p.Code.Factor()/2 // a step of 2 is a shift by 1
		for _, plane := range p.Code.Field(0) {
			bit := word * plane.Count
			parts = append(parts, p.byteField(fetch(at(first+bit/8)), bit%8, plane.Count, to))
			first, to = first+plane.Count, to+plane.Count
		}
		if p.Table != nil {
			return p.lookup(p.Table, p.fold(or, parts))
		}
		return p.fold(or, parts)
	}
}

// expand writes the float factors of all the groups of the block at header.
func (p panel) expand(header strips, dst address) {
	start, _ := p.ScaleWords()
	for v := range packing.Vectors {
		fetch := p.shared()
		for which, n := range []quant.Number{p.Scale, p.Min}[:len(p.Halves())] {
			half := p.halves(header)(which, v)
			if n.Factor() != 1 {
				half = p.do(mul, half, number(float32(n.Factor())))
			}
			for g := 0; g < p.Weights/p.Group; g += 4 {
				fields := each(4, func(i int) quant.Field { return n.Field(g + i) })
				four := p.gather(fields, start, func(offset int) *value {
					return fetch(p.packed(header, 2*len(p.Halves())+offset-start, 4, v))
				})
				for i := range 4 {
					x := p.unary(toFloat, p.widenByte(four, i, n))
					p.store(p.word(dst, (g+i)*len(p.Halves())+which, v), p.do(mul, x, half))
				}
			}
		}
	}
}

// widenByte gives the number whose field is byte i of each lane.
func (p panel) widenByte(x *value, i int, n quant.Number) *value {
	if n.Signed {
		return p.shift(rightSigned, p.moveBits(x, 24-8*i), 24)
	}
	if x = p.moveBits(x, -8*i); i < 3 {
		x = p.do(and, x, bits(0xff))
	}
	if n.Zero != 0 {
		x = p.do(addInt, x, bits(uint32(-n.Zero)))
	}
	return x
}

// unpackKernel turns "blocks" blocks of a packed panel into unpacked steps.
func unpackKernel(f packing.Format) kernel {
	return kernel{"Unpack" + f.Name, signature{pointers: "dst w", integers: "blocks apart"}, []func(kit){func(k kit) {
		p := panel{k, f}
		dst, w := k.arg("dst"), k.open(k.arg("w"))
		var scratch address
		if p.expandedBytes() > 0 {
			scratch = k.scratch(p.expandedBytes()).at(0)
		}
		k.repeat(k.arg("blocks"), func() {
			p.block(w, scratch, func(s step) {
				for v := range packing.Vectors {
					for i := range p.factors() {
						k.store(p.word(dst.at(0), i, v), s.factor(i, v))
					}
					for word := range p.codeWords() {
						k.store(p.word(dst.at(0), p.factors()+word, v), s.codes(word, v))
					}
				}
				k.advance(dst, p.unpackedBytes())
			})
		})
	}}}
}

package main

import (
	"math"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/packing"
)

// packKernel copies "blocks" blocks of one vector of rows from a file's layout, where they are "stride"
// bytes apart, into a strip. "words" and "halves" are the first row's places among elements of each size.
func packKernel(f packing.Format) kernel {
	return kernel{"Pack" + f.Name, signature{pointers: "words halves src", integers: "blocks stride"}, []func(kit){func(k kit) {
		p := packer{kit: k, Format: f, words: k.arg("words"), halves: k.arg("halves"), rows: []*value{k.arg("src")}}
		for len(p.rows) < k.lanes() {
			p.rows = append(p.rows, k.offset(p.rows[len(p.rows)-1], k.arg("stride")))
		}
		k.repeat(k.arg("blocks"), func() {
			p.block()
			k.advance(p.words, p.written)
			k.advance(p.halves, p.written)
			for _, row := range p.rows {
				k.advance(row, p.fileBytes())
			}
		})
	}}}
}

type packer struct {
	kit
	packing.Format
	words, halves *value
	rows          []*value

	read    map[int]*value // words of the file's block that are in registers, by their offset
	written int            // bytes of the packed block
}

func (p *packer) fileBytes() int { return p.Columns() / p.Weights * p.Bytes }

// word gives each row's word at an offset in the file's block. It reads the next three
// with it, or earlier ones where those would lie past the block.
func (p *packer) word(offset int) *value {
	if p.read[offset] == nil {
		start := offset
		for start+16 > p.fileBytes() {
			start -= 4
		}
		for i, x := range p.transpose(each(len(p.rows), func(r int) address { return p.rows[r].at(start) })) {
			p.read[start+4*i] = x
		}
	}
	return p.read[offset]
}

func (p *packer) putWord(x *value) {
	p.store(p.words.at(p.written), x)
	p.written += 4 * p.stripRows()
}

func (p *packer) copyHalf(offset int) {
	start := min(offset&^3, p.fileBytes()-4)
	p.storeHalves(p.halves.at(p.written), p.moveBits(p.word(start), 8*(start-offset)))
	p.written += 2 * p.stripRows()
}

func (p *packer) block() {
	p.read = map[int]*value{}
	if p.Float() {
		for offset := 0; offset < p.fileBytes(); offset += p.Bytes {
			if p.Bytes == 2 {
				p.copyHalf(offset)
			} else {
				p.putWord(p.word(offset))
			}
		}
		return
	}
	for _, offset := range p.Halves() {
		p.copyHalf(offset)
	}
	start, words := p.ScaleWords()
	for i := range words {
		p.putWord(p.word(start + 4*i))
	}
	for first := 0; first < p.Weights; first += packing.Step {
		if p.Weights > packing.Step {
			clear(p.read) // there are too few registers to keep a whole block
		}
		p.planes(first)
	}
}

// planes writes the step that starts at a weight.
func (p *packer) planes(first int) {
	for index, plane := range p.Code.Field(0) {
		perWord := 32 / plane.Count
		for word := range plane.Count {
			fields := each(perWord, func(i int) quant.Field { return p.Code.Field(first + word*perWord + i)[index : index+1] })
			p.putWord(p.gather(fields, plane.Byte%4, p.word))
		}
	}
}

// gather builds a word from fields of a file's block: field i goes to byte i%4, above the fields that are there
// already. word reads the block at base plus a multiple of 4. Runs of bits that move the same way move together.
func (k kit) gather(fields []quant.Field, base int, word func(offset int) *value) *value {
	type move struct{ offset, by int }
	var moves []move
	masks := map[move]uint32{}
	for i, field := range fields {
		to := i%4*8 + i/4*field.Width()
		for _, run := range field {
			within := (run.Byte - base) % 4
			m := move{run.Byte - within, to - 8*within - run.Shift}
			if masks[m] == 0 {
				moves = append(moves, m)
			}
			masks[m] |= (1<<run.Count - 1) << to
			to += run.Count
		}
	}
	var all *value
	for _, m := range moves {
		x := k.moveBits(word(m.offset), m.by)
		if masks[m] != math.MaxUint32 {
			x = k.do(and, x, bits(masks[m]))
		}
		if all != nil {
			x = k.do(or, all, x)
		}
		all = x
	}
	return all
}

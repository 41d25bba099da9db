package main

import (
	"fmt"
	"strings"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/packing"
)

// packer gives the Go source of the function that copies a row's blocks from a file into a panel
// of "rows" rows. It is plain Go for every tier: it already runs faster than pages can be mapped.
func packer(f packing.Format) string {
	var b strings.Builder
	fmt.Fprintf(&b, "func Pack%s(dst unsafe.Pointer, src []byte, row, rows int) {\n", f.Name)
	fmt.Fprintf(&b, "for at := 0; len(src) >= %d; src = src[%[1]d:] {\nb := (*[%[1]d]byte)(src)\n", f.Bytes)
	put := func(bytes int, expression string) {
		fmt.Fprintf(&b, "*(*uint%d)(unsafe.Add(dst, at+%d*row)) = %s\nat += %[2]d*rows\n", 8*bytes, bytes, expression)
	}
	if f.Float() {
		put(f.Bytes, fileWord(f.Bytes, 0))
		return b.String() + "}\n}\n"
	}
	for _, offset := range f.Halves() {
		put(2, fileWord(2, offset))
	}
	start, words := f.ScaleWords()
	for i := range words {
		put(4, fileWord(4, start+4*i))
	}
	for first := 0; first < f.Weights; first += packing.Step {
		for index, plane := range f.Code.Field(0) {
			for word := range plane.Count {
				put(4, planeWord(func(i int) quant.Bits { return f.Code.Field(first + word*32/plane.Count + i)[index] }))
			}
		}
	}
	return b.String() + "}\n}\n"
}

func fileWord(bytes, offset int) string {
	return fmt.Sprintf("binary.LittleEndian.Uint%d(b[%d:])", 8*bytes, offset)
}

// planeWord gives the expression for one word of a bit plane. code locates, in the file, the word's i-th field.
func planeWord(code func(i int) quant.Bits) string {
	first := code(0)
	if first.Count == 8 {
		return fileWord(4, first.Byte)
	}
	if code(1).Byte == first.Byte {
		// The file has neighbours in one byte, and the kernels want them in four.
		return fmt.Sprintf("spread(&spread%d, %s)", first.Count, fileWord(4, first.Byte))
	}
	return strings.Join(each(8/first.Count, func(slot int) string {
		run, to := code(4*slot), slot*first.Count
		mask := everyByte((1<<run.Count - 1) << to).constant[0]
		if to >= run.Shift {
			return fmt.Sprintf("%s<<%d&%#08x", fileWord(4, run.Byte), to-run.Shift, mask)
		}
		return fmt.Sprintf("%s>>%d&%#08x", fileWord(4, run.Byte), run.Shift-to, mask)
	}), " |\n")
}

// spreading gives the Go source of the tables that deal a byte's 1- or 2-bit fields out to four bytes.
func spreading() string {
	source := "func spread(table *[256]uint32, x uint32) uint32 {\n" +
		"return table[uint8(x)] | table[uint8(x>>8)]<<2 | table[uint8(x>>16)]<<4 | table[x>>24]<<6\n}\n"
	for _, count := range []int{1, 2} {
		source += fmt.Sprintf("\nvar spread%d = [256]uint32{", count)
		for b := range 256 {
			var word uint32
			for i := range 8 / count {
				word |= uint32(b>>(i*count)&(1<<count-1)) << (i%4*8 + i/4*count)
			}
			if b%8 == 0 {
				source += "\n"
			}
			source += fmt.Sprintf("%#08x, ", word)
		}
		source += "\n}\n"
	}
	return source
}

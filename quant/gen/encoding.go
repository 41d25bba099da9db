package main

import (
	"fmt"
	"strings"
)

// encoding is an A64 instruction without its registers. Go's assembler lacks most of the vector
// instructions, so each is written as a WORD with its text beside it, which a test assembles with LLVM.
type encoding struct {
	word  uint32
	text  string // $0, $1 and $2 stand for the registers in fields d, n and m
	class class
}

// encode emits e with the registers of fields, in the order d, n, m.
func (m neon) encode(e encoding, def *value, uses, fields []*value) *value {
	return m.emit(e.class, def, uses, func() string {
		word, text := e.word, e.text
		for i, v := range fields {
			word |= uint32(v.register) << []int{0, 5, 16}[i]
			text = strings.ReplaceAll(text, fmt.Sprint("$", i), fmt.Sprint(v.register))
		}
		return fmt.Sprintf("WORD $0x%08x // %s", word, text)
	})
}

// vector makes an encoding whose operands are vector registers of the given shapes.
func vector(c class, word uint32, name string, shapes ...string) encoding {
	operands := each(len(shapes), func(i int) string { return fmt.Sprintf("v$%d.%s", i, shapes[i]) })
	return encoding{word, name + " " + strings.Join(operands, ", "), c}
}

var armVector = map[op]encoding{
	add:     vector(floating, 0x4e20d400, "fadd", "4s", "4s", "4s"),
	sub:     vector(floating, 0x4ea0d400, "fsub", "4s", "4s", "4s"),
	mul:     vector(floating, 0x6e20dc00, "fmul", "4s", "4s", "4s"),
	div:     vector(floating, 0x6e20fc00, "fdiv", "4s", "4s", "4s"),
	maximum: vector(floating, 0x4e20f400, "fmax", "4s", "4s", "4s"),
	minimum: vector(floating, 0x4ea0f400, "fmin", "4s", "4s", "4s"),
	addInt:  vector(compute, 0x4ea08400, "add", "4s", "4s", "4s"),
	maxInt:  vector(compute, 0x4ea06400, "smax", "4s", "4s", "4s"),
	and:     vector(compute, 0x4e201c00, "and", "16b", "16b", "16b"),
	or:      vector(compute, 0x4ea01c00, "orr", "16b", "16b", "16b"),
	sqrt:    vector(floating, 0x6ea1f800, "fsqrt", "4s", "4s"),
	toInt:   vector(floating, 0x4e21a800, "fcvtns", "4s", "4s"),
	toFloat: vector(floating, 0x4e21d800, "scvtf", "4s", "4s"),
}

var (
	armFMLA         = vector(floating, 0x4e20cc00, "fmla", "4s", "4s", "4s")
	armFMLALane     = vector(floating, 0x4f801000, "fmla", "4s", "4s", "s")
	armSDOTLane     = vector(compute, 0x4f80e000, "sdot", "4s", "16b", "4b")
	armWidenHalves  = vector(floating, 0x0e217800, "fcvtl", "4s", "4h")
	armWidenBFloats = encoding{0x2e613800, "shll v$0.4s, v$1.4h, #16", compute}
	armEvenShorts   = vector(compute, 0x4e401800, "uzp1", "8h", "8h", "8h")
	armEvenBytes    = vector(compute, 0x4e001800, "uzp1", "16b", "16b", "16b")
	armSwapPairs    = vector(compute, 0x4ea00800, "rev64", "4s", "4s")
	armSwapHalves   = encoding{0x6e004000, "ext v$0.16b, v$1.16b, v$2.16b, #8", compute}
	armSplat        = encoding{0x4e040400, "dup v$0.4s, v$1.s[0]", compute}
	armLoadSplat    = encoding{0x4d40c800, "ld1r {v$0.4s}, [x$1]", loading}
	armTable        = encoding{0x4e000000, "tbl v$0.16b, {v$1.16b}, v$2.16b", compute}

	armZip = [2][2]encoding{
		{vector(compute, 0x4e803800, "zip1", "4s", "4s", "4s"), vector(compute, 0x4e807800, "zip2", "4s", "4s", "4s")},
		{vector(compute, 0x4ec03800, "zip1", "2d", "2d", "2d"), vector(compute, 0x4ec07800, "zip2", "2d", "2d", "2d")},
	}
	armMultiplyLong = [2]encoding{
		vector(compute, 0x0e20c000, "smull", "8h", "8b", "8b"),
		vector(compute, 0x4e20c000, "smull2", "8h", "16b", "16b"),
	}
	armMultiplyAddLong = [2]encoding{
		vector(compute, 0x0e208000, "smlal", "8h", "8b", "8b"),
		vector(compute, 0x4e208000, "smlal2", "8h", "16b", "16b"),
	}
	armAddPairsLong        = vector(compute, 0x4e602800, "saddlp", "4s", "8h")
	armAccumulatePairsLong = vector(compute, 0x4e606800, "sadalp", "4s", "8h")
	armAddShortPairs       = vector(compute, 0x4e60bc00, "addp", "8h", "8h", "8h")
	armAddWordPairs        = vector(compute, 0x4ea0bc00, "addp", "4s", "4s", "4s")

	armAddRegister = encoding{0x8b000000, "add x$0, x$1, x$2", counting}
	armCountDown   = encoding{0xf1000400, "subs x$0, x$1, #1", counting}
)

// armByLane picks the 32-bit lane of the last operand.
func armByLane(e encoding, lane int) encoding {
	return encoding{e.word | uint32(lane&1<<21|lane>>1<<11), fmt.Sprintf("%s[%d]", e.text, lane), e.class}
}

// armShift shifts lanes of 8 or 32 bits.
func armShift(o op, width, n int) encoding {
	shape := map[int]string{8: "16b", 32: "4s"}[width]
	e, amount := vector(compute, 0x4f005400, "shl", shape, shape), width+n
	switch o {
	case right:
		e, amount = vector(compute, 0x6f000400, "ushr", shape, shape), 2*width-n
	case rightSigned:
		e, amount = vector(compute, 0x4f000400, "sshr", shape, shape), 2*width-n
	}
	return encoding{e.word | uint32(amount)<<16, fmt.Sprintf("%s, #%d", e.text, n), e.class}
}

// immediate gives the 12-bit field that holds n in units of unit.
func immediate(n, unit int) uint32 {
	if n < 0 || n%unit != 0 || n/unit >= 1<<12 {
		panic(fmt.Sprintf("%d does not fit an immediate in units of %d", n, unit))
	}
	return uint32(n/unit) << 10
}

// armAccess loads or stores the low 4, 8 or 16 bytes of a vector register.
func armAccess(loads bool, bytes, offset int) encoding {
	word := map[int]uint32{4: 0xbd000000, 8: 0xfd000000, 16: 0x3d800000}[bytes] | immediate(offset, bytes)
	operands := fmt.Sprintf(" %s$0, [x$1, #%d]", map[int]string{4: "s", 8: "d", 16: "q"}[bytes], offset)
	if loads {
		return encoding{word | 1<<22, "ldr" + operands, loading}
	}
	return encoding{word, "str" + operands, storing}
}

// armLoadUnaligned loads a vector from any offset below 256.
func armLoadUnaligned(offset int) encoding {
	return encoding{0x3cc00000 | uint32(offset)<<12, fmt.Sprintf("ldur q$0, [x$1, #%d]", offset), loading}
}

func armPrefetch(offset int) encoding {
	return encoding{0xf9800000 | immediate(offset, 8), fmt.Sprintf("prfm pldl1keep, [x$1, #%d]", offset), loading}
}

func armAddImmediate(n int) encoding {
	return encoding{0x91000000 | immediate(n, 1), fmt.Sprintf("add x$0, x$1, #%d", n), counting}
}

func armInteger(n int) encoding {
	return encoding{0xd2800000 | uint32(n)<<5, fmt.Sprintf("mov x$0, #%d", n), counting}
}

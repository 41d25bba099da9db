package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// instruction is one line of assembly, whose text is known once registers are given out.
type instruction struct {
	def   *value   // the register that it writes, if any
	uses  []*value // the registers that it reads
	text  func() string
	nest  int // +1 where a loop starts, −1 where it ends
	class class
}

// assembly is the body of one function, and the part of a machine that assemblers share.
type assembly struct {
	signature signature
	pool      *pool
	code      []instruction
	frame     int // bytes
	labels    int
	depth     int               // of loops
	demand    map[string]int    // how hot each constant is
	constants map[string]*value // the constants in demand
	resident  map[string]*value // those that stay in a register
}

func newAssembly(s signature, p *pool) *assembly {
	return &assembly{signature: s, pool: p,
		demand: map[string]int{}, constants: map[string]*value{}, resident: map[string]*value{}}
}

func (a *assembly) emit(c class, def *value, uses []*value, text func() string) *value {
	a.code = append(a.code, instruction{def: def, uses: uses, text: text, class: c})
	return def
}

// loop emits a label, the body, and the branch back to the label.
func (a *assembly) loop(branch string, body func()) {
	a.labels++
	label := fmt.Sprint("loop", a.labels)
	a.code = append(a.code, instruction{nest: 1, text: func() string { return label + ":" }})
	a.depth++
	body()
	a.depth--
	a.code = append(a.code, instruction{nest: -1, text: func() string { return branch + " " + label }})
}

// operand returns the register that a constant stays in, if it has one, and otherwise x.
func (a *assembly) operand(x *value) *value {
	if x.constant == nil {
		return x
	}
	key := fmt.Sprint(x.constant)
	if a.depth > 0 {
		a.demand[key] += 1 << (3 * a.depth)
		a.constants[key] = x
	}
	return cmp.Or(a.resident[key], x)
}

// hotConstants lists the constants used in loops, the most used first.
func (a *assembly) hotConstants() []*value {
	keys := slices.Sorted(maps.Keys(a.demand))
	slices.SortStableFunc(keys, func(x, y string) int { return a.demand[y] - a.demand[x] })
	return each(len(keys), func(i int) *value { return a.constants[keys[i]] })
}

// deaths lists, for each instruction, the values that are not needed after it.
// A value that enters a loop lives until the loop's end.
func (a *assembly) deaths() [][]*value {
	first, last := map[*value]int{}, map[*value]int{}
	var order []*value
	var starts []int
	for i, in := range a.code {
		for _, v := range append(slices.Clone(in.uses), in.def) {
			if _, seen := first[v]; !seen && v != nil {
				first[v], order = i, append(order, v)
			}
			last[v] = i
		}
		if in.nest > 0 {
			starts = append(starts, i)
		} else if in.nest < 0 {
			start := starts[len(starts)-1]
			starts = starts[:len(starts)-1]
			for _, v := range order {
				if first[v] < start && last[v] > start {
					last[v] = i
				}
			}
		}
	}
	deaths := make([][]*value, len(a.code))
	for _, v := range order {
		deaths[last[v]] = append(deaths[last[v]], v)
	}
	return deaths
}

// allocate gives every value a register, or reports that there are too few. It takes the
// register that has been free for longest, which leaves the scheduler the most room.
func (a *assembly) allocate(scalars, vectors int) bool {
	index := func(i int) int { return i }
	free := map[bool][]int{true: each(scalars, index), false: each(vectors, index)}
	placed := map[*value]bool{nil: true}
	for i, dead := range a.deaths() {
		def := a.code[i].def
		release := func(when bool) {
			for _, v := range dead {
				if (v == def) == when {
					free[v.scalar] = append(free[v.scalar], v.register)
				}
			}
		}
		release(false)
		if !placed[def] {
			if len(free[def.scalar]) == 0 {
				return false
			}
			placed[def], def.register, free[def.scalar] = true, free[def.scalar][0], free[def.scalar][1:]
		}
		release(true)
	}
	return true
}

// text prints the function, from the end of its name.
func (a *assembly) text() string {
	var b strings.Builder
	fmt.Fprintf(&b, "(SB), 0, $%d-%d\n", a.frame, a.signature.size())
	for _, in := range a.code {
		if in.nest <= 0 {
			b.WriteByte('\t')
		}
		b.WriteString(in.text() + "\n")
	}
	return b.String() + "\tRET\n"
}

// pool holds the vector constants of one assembly file.
type pool struct {
	lanes int
	words []uint32
}

// offset returns where the pattern, repeated to fill a vector, is in the pool.
func (p *pool) offset(pattern []uint32) int {
	vector := slices.Repeat(pattern, p.lanes/len(pattern))
	for i := 0; i < len(p.words); i += p.lanes {
		if slices.Equal(p.words[i:i+p.lanes], vector) {
			return 4 * i
		}
	}
	p.words = append(p.words, vector...)
	return 4 * (len(p.words) - p.lanes)
}

func (p *pool) text() string {
	var b strings.Builder
	for i := 0; i < len(p.words); i += 2 {
		fmt.Fprintf(&b, "DATA constants<>+%d(SB)/8, $0x%08x%08x\n", 4*i, p.words[i+1], p.words[i])
	}
	fmt.Fprintf(&b, "GLOBL constants<>(SB), RODATA|NOPTR, $%d\n", 4*len(p.words))
	return b.String()
}

// assembler is a machine that writes assembly.
type assembler interface {
	machine
	body() *assembly
	finish() bool // gives out registers and orders the code; false if it does not fit
}

func (a *assembly) body() *assembly { return a }

// assemble builds the first variant of the kernel that fits in the registers,
// and keeps as many of its constants in registers as still fit.
func assemble(k kernel, fresh func() assembler) string {
	build := func(describe func(kit), resident []*value) assembler {
		m := fresh()
		for _, c := range resident {
			m.body().resident[fmt.Sprint(c.constant)] = m.hold(c)
		}
		describe(kit{m})
		return m
	}
	for _, describe := range k.variants {
		hot := build(describe, nil).body().hotConstants()
		for n := len(hot); n >= 0; n-- {
			if m := build(describe, hot[:n]); m.finish() {
				return m.body().text()
			}
		}
	}
	panic("no variant of " + k.name + " fits in the registers")
}

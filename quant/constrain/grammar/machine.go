package grammar

import (
	"maps"
	"math"
	"slices"
	"unsafe"
)

// A State is the language of what may still follow. It belongs to one Machine.
type State uint16

// The states that all machines have.
const (
	unknown    State = iota
	Dead             // nothing may follow, not even the end
	Done             // only the end may follow
	anyByte          // one byte
	everything       // any bytes
	fixedStates
)

// What a Machine may hold. Compile uses at most half of the terms and members.
const (
	maxTerms   = 1<<16 - 1
	maxMembers = 1 << 17
	maxSets    = 1 << 11
	maxRows    = 1 << 10
	maxText    = 2 * MaxSource
	maxWork    = 1 << 22 // steps in one call of Do
	maxDepth   = 1 << 12 // of recursion

	termBytes = int(unsafe.Sizeof(term{}))
	setBytes  = 4 * int(unsafe.Sizeof(byteSet{})) // with its place in the map
	rowBytes  = 2*256 + 2

	// MaxSize is the most that Size returns.
	MaxSize = maxTerms*(termBytes+4) + 4 + 4*maxMembers + maxSets*setBytes + maxRows*rowBytes + maxText
)

// A Machine holds the states of one grammar that have been reached so far. It is not for
// concurrent use, and all methods that take a State and a symbol must be called within Do.
type Machine struct {
	terms    []term
	slots    []State // a hash table of terms, at most half full
	members  []State // of all unions
	text     []byte  // of all literals; fixed after Compile
	sets     []byteSet
	setIndex map[byteSet]int32
	rows     [][256]State // transitions; row 0 stays unknown
	owners   []State      // of the rows
	named    []int32

	stack       []State // members of the unions being built
	epoch       uint32  // counts steps
	work, depth int
}

func newMachine() *Machine {
	m := &Machine{text: []byte(escapeText), setIndex: map[byteSet]int32{}}
	m.start(256)
	m.terms = append(m.terms, term{}, term{least: Unlimited, sure: Unlimited}, term{flags: nullable})
	m.repeat(m.bytes(allBytes), 0, Unlimited)
	return m
}

func (m *Machine) start(terms int) {
	m.terms, m.slots = make([]term, 0, terms), make([]State, 2*terms)
	m.rows, m.owners = make([][256]State, 1, 16), make([]State, 1, 16)
}

// A failure unwinds to Do.
type failure struct{ error }

func tooLarge(format string, args ...any) { panic(failure{Errorf(ErrTooLarge, format, args...)}) }

// Do calls f with a new allowance of work. It returns ErrTooLarge if f ran out of that or the
// machine is full; the machine is still sound, and Compact may make room.
func (m *Machine) Do(f func()) (err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case failure:
			err = r.error
		default:
			panic(r)
		}
	}()
	m.work, m.depth, m.stack = 0, 0, m.stack[:0]
	f()
	return nil
}

// Work returns the steps taken in the last call of Do, or by Compile.
func (m *Machine) Work() int { return m.work }

func (m *Machine) spend(steps int) {
	if m.work += steps; m.work > maxWork || m.epoch == math.MaxUint32 {
		tooLarge("it takes over %d steps at once; make it simpler or less ambiguous", maxWork)
	}
}

func (m *Machine) enter() {
	m.spend(1)
	if m.depth++; m.depth > maxDepth {
		tooLarge("its parts are nested over %d deep", maxDepth)
	}
}

func (m *Machine) leave() { m.depth-- }

// Size returns the bytes that the machine holds.
func (m *Machine) Size() int {
	return cap(m.terms)*termBytes + 2*(len(m.slots)+cap(m.members)+cap(m.stack)) + len(m.sets)*setBytes + cap(m.rows)*rowBytes + cap(m.text)
}

// grow makes room for n more elements, never going past limit.
func grow[T any](s []T, n, limit int, what string) []T {
	if len(s)+n <= cap(s) {
		return s
	}
	if len(s)+n > limit {
		tooLarge("it needs over %d %s; make it smaller or less ambiguous", limit, what)
	}
	return append(make([]T, 0, min(max(2*cap(s), len(s)+n), limit)), s...)
}

func mix(h, v uint32) uint32 {
	h = (h ^ v) * 0x9E3779B1
	return h ^ h>>15
}

func (m *Machine) hash(s shape) uint32 {
	h := mix(uint32(s.kind), uint32(s.y)<<4)
	if s.kind != kindUnion {
		return mix(mix(h, uint32(s.a)<<16|uint32(s.b)), uint32(s.x))
	}
	for _, member := range m.list(s) {
		h = mix(h, uint32(member))
	}
	return h
}

func (m *Machine) list(union shape) []State { return m.members[union.x:][:union.y] }

func (m *Machine) same(a, b shape) bool {
	return a == b || a.kind == kindUnion && b.kind == kindUnion && slices.Equal(m.list(a), m.list(b))
}

// slot returns where the table has the term of this shape, or would have it.
func (m *Machine) slot(s shape) *State {
	for i := m.hash(s); ; i++ {
		slot := &m.slots[i&uint32(len(m.slots)-1)]
		if *slot == unknown || m.same(m.terms[*slot].shape, s) {
			return slot
		}
	}
}

// intern returns the state of t's shape, adding t if there is none.
func (m *Machine) intern(t term) State {
	if s := *m.slot(t.shape); s != unknown {
		return s
	}
	return m.add(t)
}

func (m *Machine) add(t term) State {
	m.terms = append(grow(m.terms, 1, maxTerms, "states"), t)
	s, from := State(len(m.terms)-1), len(m.terms)-1
	if 2*len(m.terms) > len(m.slots) {
		m.slots, from = make([]State, 2*len(m.slots)), 0
	}
	for i := from; i < len(m.terms); i++ {
		if k := m.terms[i].kind; k != kindFixed && k != kindRule {
			*m.slot(m.terms[i].shape) = State(i)
		}
	}
	return s
}

// Compact returns a new machine with only what the roots need, and renumbers them for it.
func (m *Machine) Compact(roots []State) *Machine {
	c := &Machine{text: m.text, named: m.named, work: m.work, sets: slices.Clone(m.sets), setIndex: maps.Clone(m.setIndex)}
	c.start(256)
	moved := m.reachable(roots)
	for s, t := range m.terms {
		if moved[s] == unknown && State(s) >= fixedStates {
			continue
		}
		t.a, t.b, t.row, t.epoch = moved[t.a], moved[t.b], 0, 0
		if t.kind == kindUnion {
			for _, member := range m.list(t.shape) {
				c.members = appendMembers(c.members, moved[member])
			}
			t.x = int32(len(c.members)) - t.y
		}
		c.add(t)
	}
	for i, root := range roots {
		roots[i] = moved[root]
	}
	return c
}

// reachable numbers, in their old order, the terms that the roots need.
func (m *Machine) reachable(roots []State) []State {
	moved := make([]State, len(m.terms))
	for todo := append([]State{Dead, Done, everything}, roots...); len(todo) > 0; {
		s := todo[len(todo)-1]
		if todo = todo[:len(todo)-1]; s == unknown || moved[s] != unknown {
			continue
		}
		t := &m.terms[s]
		moved[s], todo = s, append(todo, t.a, t.b)
		if t.kind == kindUnion {
			todo = append(todo, m.list(t.shape)...)
		}
	}
	count := unknown
	for s := range moved {
		if moved[s] != unknown {
			count++
			moved[s] = count
		}
	}
	return moved
}

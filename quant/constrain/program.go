package constrain

import (
	"crypto/sha256"
	"slices"
	"sync"

	"github.com/pipit/pipit/quant/constrain/grammar"
)

// A program is a compiled grammar with what has been learned of it. Constraints share it.
type program struct {
	id    [sha256.Size]byte
	start grammar.State

	mu      sync.Mutex
	machine *grammar.Machine
	masks   []keptMask // the last used is last
	counted int        // its size in the Vocabulary; written under both locks
}

type keptMask struct {
	state grammar.State
	mask  Mask
}

// worthKeeping is the number of trie nodes past which a mask is cached.
const worthKeeping = 1500

func (p *program) size() int {
	const fixed = 2 << 10
	if len(p.masks) == 0 {
		return fixed + p.machine.Size()
	}
	return fixed + p.machine.Size() + len(p.masks)*keptBytes(p.masks[0].mask)
}

func keptBytes(m Mask) int { return 8*len(m) + 64 }

// mask sets dst to the tokens that may follow s.
func (p *program) mask(dst Mask, x *index, s grammar.State) {
	if i := slices.IndexFunc(p.masks, func(k keptMask) bool { return k.state == s }); i >= 0 {
		kept := p.masks[i]
		p.masks = append(slices.Delete(p.masks, i, i+1), kept)
		copy(dst, kept.mask)
		return
	}
	clear(dst)
	visited := p.addText(dst, x, s)
	p.addSpecial(dst, x, s)
	if visited > worthKeeping {
		p.keep(s, dst)
	}
}

// addText adds the tokens whose bytes may follow s, and returns how many nodes that took.
func (p *program) addText(dst Mask, x *index, s grammar.State) int {
	w, first := walk{machine: p.machine, mask: dst}, 0
	if n, known := p.machine.Room(s); known {
		x.addUpTo(dst, x.plain, n)
		first = irregular
	}
	for i := first; i < groups; i++ {
		if i >= len(alphabets) || !p.addRun(dst, x, i, s) {
			w.trie = x.groups[i].trie
			w.mark(0, s)
		}
	}
	dst.remove(dst.spare())
	return w.visited
}

// addRun adds the tokens of an alphabet's group, if their length alone decides.
func (p *program) addRun(dst Mask, x *index, group int, s grammar.State) bool {
	n, known := p.machine.Run(s, alphabets[group], maxWord)
	if n == maxWord {
		n = x.longest
	}
	if n > 0 {
		x.addUpTo(dst, x.groups[group].mask, n)
	}
	return known
}

func (p *program) addSpecial(dst Mask, x *index, s grammar.State) {
	for _, id := range p.machine.Named() {
		if dst.remove(id); p.machine.NextToken(s, id) != grammar.Dead {
			dst.add(id)
		}
	}
	if p.machine.Complete(s) {
		x.addEnds(dst)
	}
}

func (x *index) addEnds(dst Mask) {
	for _, id := range x.ends {
		dst.add(id)
	}
}

// keep caches a mask, in the place of the one longest unused if need be.
func (p *program) keep(s grammar.State, mask Mask) {
	const most = 64 // they are searched in turn
	var reused Mask
	switch room := min(maskCacheBytes/keptBytes(mask), most); {
	case room == 0:
		return
	case len(p.masks) == room:
		reused = p.masks[0].mask[:0]
		p.masks = slices.Delete(p.masks, 0, 1)
	}
	p.masks = append(p.masks, keptMask{s, append(reused, mask...)})
}

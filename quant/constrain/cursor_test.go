package constrain

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/pipit/pipit/quant/constrain/grammar"
)

const reading = `{"type": "object", "additionalProperties": false, "required": ["sensor", "unit", "temperature"], "properties": {
	"sensor": {"type": "string", "maxLength": 40}, "unit": {"enum": ["celsius", "fahrenheit"]}, "temperature": {"type": "number", "minimum": -50}}}`

// variety reaches each way in which a mask is made.
func variety() []Expr {
	all := []Expr{JSON(), Text(0, -1), Text(3, 9), Without(Literal("the"), Literal("é")), Seq(Text(0, 4), Literal("ing")),
		Choice([]string{"on", "once upon", "日本語"}), must(Bounded(JSON(), "[", 12, 30)), must(GBNF(`root ::= root " " root | [a-z]{1,6}`))}
	for _, source := range []string{`[a-z]{3,7}-\d+`, `[a-zA-Z ]{0,25}\.`, `\S+ .*`, `[a-z]*ing|[A-Z].{2}`} {
		all = append(all, must(Regex(source)))
	}
	for _, source := range []string{reading, `{"type": "object", "properties": {"a": {"maxLength": 3}, "name": {"format": "email"}}}`,
		`{"type": "string", "anyOf": [{"maxLength": 2}, {"minLength": 5, "maxLength": 6}, {"const": "information"}]}`,
		`{"type": "string", "pattern": "x", "minLength": 4}`, `{"type": "integer", "multipleOf": 997}`} {
		all = append(all, must(Schema([]byte(source))))
	}
	return all
}

// Advance reads a token's bytes, and uses no trie, group or cached mask.
func TestMasksAgreeWithAdvance(t *testing.T) {
	tokens, rng := realTokens(t), rand.New(rand.NewPCG(8, 8))
	v := NewVocabulary(tokens, tokens.Size()+70)
	for i, e := range variety() {
		c, err := v.Constraint("test", fmt.Sprint(i), func() (Expr, error) { return e, nil })
		check(t, err)
		var text []int32
		for range 8 * *scale {
			mask := slices.Clone(c.Allowed())
			for id := range int32(64 * len(mask)) {
				taken := c.Advance(id)
				if taken != mask.Has(id) {
					t.Fatalf("%d: after %q the mask says %v of %q", i, spelled(tokens, text), !taken, tokens.Piece(id))
				}
				if taken {
					c.Undo(1)
				}
			}
			allowed := listed(mask)
			text = append(text, pick(rng, allowed[:min(len(allowed), pick(rng, 20, 500, 1<<20))]...))
			if c.Advance(text[len(text)-1]); c.(*cursor).state() == grammar.Done {
				text = nil
				c.Reset()
			}
		}
	}
}

func TestTokensWithTheSameBytes(t *testing.T) {
	w := newWords("a", "ab", "ab", "abc", "b")
	want := []int32{'a', w.id("ab") - 1, w.id("ab"), w.id("ab") + 1, w.id("abc")}
	if got := listed(start(t, w, Literal("abc")).Allowed()); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestSpecialTokens(t *testing.T) {
	w := newWords()
	c := start(t, w, Seq(Without(Token(thinkToken)), Token(thinkToken), Text(0, -1), Token(controlToken), Literal("!")))
	for _, step := range []struct {
		token          int32
		think, control bool
	}{{'a', true, false}, {thinkToken, true, false}, {'b', false, true}, {controlToken, false, true}, {'!', false, false}} {
		if mask := c.Allowed(); mask.Has(thinkToken) != step.think || mask.Has(controlToken) != step.control || mask.Has(endToken) || !c.Advance(step.token) {
			t.Fatalf("before %d, the mask has %v", step.token, listed(mask))
		}
	}
	if !c.Advance(endToken) || !c.Complete() || c.Advance('a') || c.Advance(-1) || c.Advance(1000) {
		t.Error("an end should leave it complete, and nothing else may follow")
	}
	if mask := start(t, w, Text(0, -1)).Allowed(); !mask.Has(thinkToken) || mask.Has(controlToken) {
		t.Error("unnamed, a user-defined token is text and a control token is not")
	}
	for _, e := range []Expr{Token(endToken), Token(5000), Literal("\xff"), Choice(nil), Without(JSON()), must(Bounded(Literal("a"), "b", 0, -1))} {
		_, err := compile(w, e)
		refused(t, "an Expr", err, ErrInvalid, "")
	}
	_, err := compile(w, must(Bounded(Token(thinkToken), "", 0, 5)))
	refused(t, "a bounded token", err, ErrUnsupported, "length")
}

// lacking is a vocabulary with no token for the byte z.
type lacking struct{ Bytes }

func (l lacking) Piece(id int32) []byte {
	return slices.DeleteFunc(l.Bytes.Piece(id), func(b byte) bool { return b == 'z' })
}

func TestUnspellableText(t *testing.T) {
	c := start(t, lacking{}, Literal("az"))
	if forced := c.Forced(nil); !slices.Equal(forced, []int32{'a'}) || !c.Advance('a') || len(listed(c.Allowed())) == 0 || !errors.Is(c.Err(), ErrUnsupported) {
		t.Errorf("forced %v, and then %v", forced, c.Err())
	}
}

// Two constraints share a program that fills many times over, while one wanders and undoes.
func TestUndoAndCompaction(t *testing.T) {
	w, rng := newWords(strings.Repeat("ab", 100), `", "`, "é"), rand.New(rand.NewPCG(9, 9))
	v, long := NewVocabulary(w, w.Size()), w.id(strings.Repeat("ab", 100))
	schema := []byte(`{"type": "array", "items": {"type": "string", "maxLength": 60000}}`)
	straight, _ := schemaConstraint(v, schema)
	wandering, _ := schemaConstraint(v, schema)
	first := straight.(*cursor).program
	text := slices.Concat(encode(w, `["`), slices.Repeat([]int32{long}, 300), encode(w, `", "é"]`))
	for i, token := range text {
		n := 0
		for range rng.IntN(4) {
			if wandering.Advance(pick(rng, long, '"', 'x', 0xC3)) {
				n++
			}
		}
		if wandering.Undo(n); i%100 == 99 {
			wandering.Undo(90)
			for _, again := range text[i-90 : i] {
				wandering.Advance(again)
			}
		}
		if !slices.Equal(straight.Allowed(), wandering.Allowed()) || !slices.Equal(straight.Forced(nil), wandering.Forced(nil)) {
			t.Fatalf("they differ at token %d", i)
		}
		if i == 302 && straight.Advance('x') {
			t.Fatal("the count of characters was lost")
		}
		if !straight.Advance(token) || !wandering.Advance(token) {
			t.Fatalf("token %d is refused: %v, %v", i, straight.Err(), wandering.Err())
		}
	}
	if !straight.Complete() || !wandering.Complete() || straight.(*cursor).program == first {
		t.Error("both should be complete, after a compaction")
	}
}

func TestTooMuchWorkFailsUntilUndone(t *testing.T) {
	c, n := start(t, Bytes{}, JSON()), 0
	for c.Advance('[') {
		n++
	}
	if n < 10000 || !errors.Is(c.Err(), ErrTooLarge) || len(listed(c.Allowed())) == 0 || c.Complete() {
		t.Fatalf("%d deep: %v", n, c.Err())
	}
	if c.Undo(n - 1); c.Err() != nil || !c.Advance(']') || !c.Complete() {
		t.Errorf("after Undo: %v", c.Err())
	}
}

func TestConcurrentConstraints(t *testing.T) {
	v, texts := NewVocabulary(Bytes{}, 257), make([]string, 4)
	var running sync.WaitGroup
	for i := range texts {
		running.Go(func() {
			rng := rand.New(rand.NewPCG(10, 10))
			for round := range 50 {
				c, _ := schemaConstraint(v, []byte(reading))
				text, _ := generate(t, c, rng, 500)
				if texts[i] += text; round%10 == i {
					v.Forget()
				}
			}
		})
	}
	if running.Wait(); len(slices.Compact(texts)) != 1 {
		t.Error("the same draws gave different texts")
	}
}

func TestCache(t *testing.T) {
	v, builds, failure := NewVocabulary(Bytes{}, 257), 0, errors.New("failed")
	counting := func() (Expr, error) { builds++; return JSON(), nil }
	for _, key := range []string{"a", "b", "a", "", "a"} {
		if key == "" {
			v.Forget()
		} else if c, err := v.Constraint("json", key, counting); err != nil || c.Name() != "json" {
			t.Fatal(err)
		}
	}
	if _, err := v.Constraint("json", "c", func() (Expr, error) { return nil, failure }); builds != 3 || !errors.Is(err, failure) {
		t.Errorf("%d builds, and the error %v", builds, err)
	}
}

func heap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestFootprint(t *testing.T) {
	tokens := realTokens(t)
	before, v := heap(), NewVocabulary(tokens, tokens.Size())
	var c Constraint
	for i, steps := range append(slices.Repeat([]int{20}, 60), 3000) {
		c, _ = schemaConstraint(v, fmt.Appendf(nil, `{"type": "string", "maxLength": %d}`, 1e6+i))
		c.Advance(encode(tokens, `"`)[0])
		for word := encode(tokens, " information")[0]; steps > 0 && c.Allowed().Has(word); steps-- {
			c.Advance(word)
		}
		if held, limit := heap()-before, Footprint(tokens.Size())+ConstraintFootprint(tokens.Size())*int64(i/60); i >= 59 && held > limit {
			t.Errorf("%d bytes are held, of %d", held, limit)
		}
	}
	runtime.KeepAlive(c)
}

func TestSteadyStateDoesNotAllocate(t *testing.T) {
	tokens := newWords(`{"`, `":`, ` "`, "sensor", "boiler")
	c, forced := start(t, tokens, must(Schema([]byte(reading)))), make([]int32, 0, 64)
	text := encode(tokens, `{"sensor": "boiler room", "unit": "celsius", "temperature": 81.5}`)
	if n := testing.AllocsPerRun(10, func() {
		for _, token := range text {
			if c.Forced(forced); !c.Allowed().Has(token) || !c.Advance(token) {
				t.Fatal("the text is refused")
			}
		}
		c.Undo(len(text))
	}); n > 0 {
		t.Errorf("%v allocations", n)
	}
}

package speech

import (
	"slices"
	"testing"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/constrain"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/model/modeltest"
)

func newRules(t *testing.T) *rules {
	c := modeltest.Whisper(t, quant.F32, true)
	tokens := must(newTokens(c.Meta, must(model.ReadWhisperConfig(c))(t)))(t)
	return &rules{tokens: tokens, ticks: modeltest.WhisperPositions, mask: make(constrain.Mask, len(tokens.text))}
}

func TestRules(t *testing.T) {
	r := newRules(t)
	at, end := r.tokens.Timestamp, r.tokens.End
	for _, c := range []struct {
		last                  bool
		made, allowed, barred []int32
	}{
		{false, nil, []int32{at(0), at(50)}, []int32{'a', end, at(51), r.tokens.NoTimestamps}},
		{false, []int32{at(5)}, []int32{'a', end}, []int32{at(5), at(9), '[', r.tokens.Start}},
		{false, []int32{at(5), 'a'}, []int32{'b', end, at(6), at(150)}, []int32{at(5), '('}},
		{false, []int32{at(5), 'a', at(9)}, []int32{end, at(9), at(10)}, []int32{'a', at(8)}},
		{false, []int32{at(5), 'a', at(9), at(9)}, []int32{'a', end}, []int32{at(10)}},
		{true, []int32{at(5), 'a', at(9), at(9)}, []int32{'a'}, []int32{end, at(10)}},
		{true, []int32{at(5), 'a', at(150)}, []int32{end}, []int32{at(150)}},
	} {
		r.Reset()
		r.last = c.last
		if slices.ContainsFunc(c.made, func(id int32) bool { return !r.Advance(id) }) || slices.ContainsFunc(c.barred, r.Advance) ||
			slices.ContainsFunc(c.allowed, func(id int32) bool { return !r.Allowed().Has(id) }) {
			t.Errorf("broken: %+v", c)
		}
	}
}

func TestARunawayEndsAndKeepsOnePhrase(t *testing.T) {
	for _, phrase := range []string{"a", "no, ", "thank you for watching. "} {
		r := newRules(t)
		kept := append([]int32{r.tokens.Timestamp(0)}, []rune("Xy"+phrase)...)
		r.made = slices.Clone(kept)
		for i := 0; i < 1000 && r.Advance(int32(phrase[i%len(phrase)])); i++ {
			if len(r.made) < runawayTokens && r.runaway() > 0 {
				t.Fatalf("%d tokens of %q count as a runaway", i, phrase)
			}
		}
		ended := r.Allowed().Has(r.tokens.End) && len(r.made) < runawayTokens+len(kept)
		if r.Undo(r.runaway()); !ended || !slices.Equal(r.made, kept) {
			t.Errorf("%q: ended %v, and kept %q", phrase, ended, string(r.made))
		}
	}
}

func TestOnlyAnUnfinishedSentenceIsCarriedOver(t *testing.T) {
	m := random(t, 1, 1)
	for text, carried := range map[string]string{"one two": "two", "so,": "so,", "one two.": "", "why?": ""} {
		w := &window{Model: m}
		w.split(slices.Concat([]int32{m.tokens.Timestamp(0)}, []rune(text), []int32{m.tokens.Timestamp(9)}))
		next := &window{Model: m, before: w.unfinished()}
		want := append([]int32{m.tokens.Start}, m.tokens.task("en")...)
		if carried != "" {
			want = slices.Concat([]int32{m.tokens.Previous()}, []rune(carried), want)
		}
		if got := next.prompt("en")[1:]; !slices.Equal(got, want) {
			t.Errorf("after %q the prompt is %v, want %v", text, got, want)
		}
	}
}

package draft

import (
	"slices"
	"testing"

	"github.com/pipit/pipit/quant/constrain"
	"github.com/pipit/pipit/quant/decode/decodetest"
	"github.com/pipit/pipit/quant/model"
)

type words []string

func (w words) Piece(id int32) []byte { return []byte(w[id]) }

func (w words) ids(texts ...string) (ids []int32) {
	for _, text := range texts {
		ids = append(ids, int32(slices.Index(w, text)))
	}
	return ids
}

var (
	vocabulary = words{"", "Ask", " Ada", "Ada", " Love", "lace", " now", `"`, "on", "off", "state", ": "}
	limits     = model.Limits{Vocab: len(vocabulary), Context: 64, Sequences: 2, Batch: 8, Outputs: 1}
)

func TestLookupCopiesTextThatStartsWithAnotherToken(t *testing.T) {
	d := NewLookup(limits, vocabulary, 4)
	b := d.Propose(Place{Tokens: vocabulary.ids("Ask", " Ada", " Love", "lace", " now", `"`, "Ada")}, 3, 0)
	if want := vocabulary.ids(" Love", "lace", " now"); !slices.Equal(b.IDs, want) || b.Anchor != 3 || b.Size != 3 {
		t.Fatalf("%+v, want %v", b, want)
	}
	if !slices.IsSorted(b.Confidence) || b.Confidence[0] == b.Confidence[2] {
		t.Errorf("a longer match should be surer: %v", b.Confidence)
	}
	if b = d.Propose(Place{Tokens: vocabulary.ids("Ask", " Ada", " Love", "lace", " now", `"`, "Ada")}, 3, 0.99); len(b.IDs) != 1 {
		t.Errorf("it went on below the floor: %+v", b)
	}
}

func TestLookupRecallsEarlierOutputsWithinWhatIsAllowed(t *testing.T) {
	d, at := NewLookup(limits, vocabulary, 4), Place{Sequence: 1, Tokens: vocabulary.ids("Ask", "state", ": ")}
	if b := d.Propose(at, 4, 0); len(b.IDs) > 0 {
		t.Fatalf("from nothing: %+v", b)
	}
	for _, state := range []string{"on", "on", "off"} {
		d.Finish(0, vocabulary.ids("state", ": ", state))
	}
	if b := d.Propose(at, 1, 0); !slices.Equal(b.IDs, vocabulary.ids("on")) {
		t.Errorf("the majority: %+v", b)
	}
	at.Allowed = constrain.Mask{1 << vocabulary.ids("off")[0]}
	if b := d.Propose(at, 4, 0); !slices.Equal(b.IDs, vocabulary.ids("off")) {
		t.Errorf("the only one allowed: %+v", b)
	}
	for range historyTokens {
		d.Finish(0, vocabulary.ids("lace"))
	}
	if b := d.Propose(at, 4, 0); len(b.IDs) > 0 || cap(d.history.tails) != historyTokens {
		t.Errorf("the history outgrew its bound: %+v", b)
	}
}

func TestConfidenceFollowsAcceptance(t *testing.T) {
	at := Place{Tokens: vocabulary.ids("state", ": ", "on", "state", ": ")}
	for name, d := range map[string]Drafter{"lookup": NewLookup(limits, vocabulary, 4), "external": NewExternal(decodetest.New(limits), 4)} {
		for _, rightInTen := range []int{9, 2} {
			var confidence float32
			for i := range 300 {
				b := d.Propose(at, 1, 0)
				token := b.IDs[0]
				if confidence = b.Confidence[0]; i%10 >= rightInTen {
					token++
				}
				d.Observe(at, token)
			}
			if miss := confidence - float32(rightInTen)/10; max(miss, -miss) > 0.1 {
				t.Errorf("%s is right %d times in ten, and %v sure", name, rightInTen, confidence)
			}
		}
	}
}

func TestExternalRunsOnlyNewTokensAndOneBatchAtATime(t *testing.T) {
	m, ran := decodetest.New(limits), 0
	m.OnForward = func(spans []model.Span) { ran += len(spans[0].Tokens) }
	d, at := NewExternal(m, 4), Place{Tokens: slices.Repeat([]int32{1, 2}, 6)}
	if b := d.Propose(at, 4, 0); len(b.IDs) > 0 || ran != limits.Batch {
		t.Fatalf("%+v after %d tokens", b, ran)
	}
	b, logits := d.Propose(at, 4, 0), decodetest.Logits(limits.Vocab, at.Tokens)
	if best := int32(slices.Index(logits, slices.Max(logits))); !slices.Equal(b.IDs, []int32{best}) || !slices.Equal(b.Logits[0], logits) || ran != 12 {
		t.Errorf("%+v after %d tokens, want %d", b, ran, best)
	}
	if b := d.Propose(Place{Tokens: append(at.Tokens, -5, 1)}, 4, 0); len(b.IDs) > 0 {
		t.Errorf("past an embedding: %+v", b)
	}
}

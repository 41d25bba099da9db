package tokenizer

import (
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/text/unicode/norm"

	"github.com/pipit/pipit/quant/checkpoint"
)

// markedMeta has a control token 256, user-defined 257 and 258, an unused 259, and a merge that
// would make 257.
func markedMeta(pre string) checkpoint.Meta {
	meta := byteLevelMeta(pre, append(byteTokens(), "<|im_end|>", "<>", "<>é", "[PAD]", "ab", "</s>"), []string{"a b", "< >"})
	meta[keyTypes] = append(slices.Repeat([]int32{1}, 256), 3, 4, 4, 5, 1, 1)
	meta["tokenizer.ggml.eos_token_id"] = uint32(261)
	return meta
}

func TestMarkers(t *testing.T) {
	tok := mustNew(t, markedMeta("llama-bpe"))
	const text = "<><|im_end|>ab<>é<</s>"
	wantEqual(t, text, tok.EncodeSpecial(text), []int32{257, 256, 260, 258, '<', 261})
	if ids := tok.Encode(text); decode(tok, ids) != text || slices.Contains(ids, 257) {
		t.Errorf("Encode gave %v", ids)
	}
	if got := decode(tok, []int32{-1, 256, 257, 258, 259, 261, 262}); got != "<><>é" {
		t.Errorf("pieces are %q", got)
	}
	for id := int32(-1); id <= 262; id++ {
		if tok.Ends(id) != (id == 256 || id == 261) {
			t.Errorf("Ends(%d) = %v", id, tok.Ends(id))
		}
	}
	if n := testing.AllocsPerRun(10, func() { tok.Piece(260) }); n != 0 {
		t.Errorf("Piece allocates %v times", n)
	}
}

func TestBOS(t *testing.T) {
	for _, c := range []struct {
		pre        string
		id, stated any
		want       bool
	}{
		{"llama3", 256, nil, true}, {"llama3", 256, false, false}, {"llama3", nil, true, false},
		{"qwen2", 256, nil, false}, {"qwen2", 256, true, true},
	} {
		meta := markedMeta(c.pre)
		meta["tokenizer.ggml.bos_token_id"], meta["tokenizer.ggml.add_bos_token"] = c.id, c.stated
		if _, add := mustNew(t, meta).BOS(); add != c.want {
			t.Errorf("%+v: add is %v", c, add)
		}
	}
}

func TestSentencePiece(t *testing.T) {
	meta := sentencePieceMeta("▁a", "a▁", "b▁b", "b▁", "▁", "a", "b")
	tok := mustNew(t, meta)
	for text, want := range map[string][]string{
		"":         nil,
		"a▁a":      {" a", " a"},
		"b b":      {" ", "b b"},
		"é\x00":    {" ", "\xc3", "\xa9", "\x00"},
		"a</s>a a": {" a", "</s>", "a", " a"},
	} {
		wantEqual(t, text, spellings(tok, tok.EncodeSpecial(text)), want)
	}
	meta["tokenizer.ggml.add_space_prefix"] = false
	meta[keyTypes].([]int32)[3+0xa9] = int32(kindUnused)
	tok = mustNew(t, meta)
	wantEqual(t, "no prefix, a byte missing", spellings(tok, tok.Encode("aééb")), []string{"a", "<unk>", "b"})
}

func TestCorruptVocabularies(t *testing.T) {
	pieces := func() checkpoint.Meta { return sentencePieceMeta("a") }
	bpe := func() checkpoint.Meta { return markedMeta("gpt-2") }
	for _, c := range []struct {
		meta  checkpoint.Meta
		key   string
		value any
		want  string
	}{
		{bpe(), "tokenizer.ggml.model", nil, "no vocabulary"},
		{bpe(), "tokenizer.ggml.model", "t5", `"t5" is not supported`},
		{bpe(), "tokenizer.ggml.pre", "tekken", `"tekken" is not supported`},
		{bpe(), "tokenizer.ggml.pre", nil, "tokenizer.ggml.pre is missing"},
		{bpe(), keyTokens, []int32{1}, "holds 0 tokens"},
		{bpe(), keyTokens, slices.Repeat([]string{strings.Repeat("a", 5000)}, 262), "longer than 4096"},
		{bpe(), keyTypes, []int32{1}, "1 entries for 262 tokens"},
		{bpe(), keyTypes, slices.Repeat([]int32{257}, 262), "unknown type 257"},
		{bpe(), keyTypes, slices.Repeat([]int32{6}, 262), "typed as a byte"},
		{bpe(), keyMerges, nil, "merges is missing"},
		{bpe(), keyMerges, []string{"ab"}, "not two tokens"},
		{bpe(), keyMerges, []string{"a b", "x y"}, `merge 1 ("x y") makes a token`},
		{bpe(), "tokenizer.ggml.bos_token_id", 262, "outside the vocabulary"},
		{bpe(), "tokenizer.ggml.eos_token_id", int64(1 << 32), "outside the vocabulary"},
		{pieces(), keyScores, nil, "0 entries for 260 tokens"},
		{pieces(), keyScores, slices.Repeat([]float32{float32(math.NaN())}, 260), "not a number"},
	} {
		c.meta[c.key] = c.value
		if _, err := New(c.meta); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.key, err, c.want)
		}
	}
}

func TestOwnNFCMatchesTheLibraryOnShortText(t *testing.T) {
	atoms := strings.Split("aeAuαậ\u1100\u1161\u11a8가\u0301\u0302\u0323\u0308\u0327\u0344\u0b47\u0b3e\u0958\u212b\u034f\U0001d15e", "")
	rng := rand.New(rand.NewPCG(9, 10))
	for range 20000 {
		text := randomText(rng, atoms, 6)
		if got, want := compose(reorder(decompose(text))), norm.NFC.String(text); got != want {
			t.Fatalf("%+q: got %+q, want %+q", text, got, want)
		}
	}
}

// largeMeta is the size of Qwen's vocabulary.
func largeMeta() checkpoint.Meta {
	tokens, merges := randomVocabulary(rand.New(rand.NewPCG(5, 6)), "abcdefghijklmnopqrstuvwxyzĠäå¸", 152_000, 12)
	return byteLevelMeta("qwen2", tokens, merges)
}

// gemmaSizedMeta has Gemma 4's numbers of tokens and merges.
func gemmaSizedMeta() checkpoint.Meta {
	tokens, merges := randomVocabulary(rand.New(rand.NewPCG(5, 6)), "abcdefghijklmnopqrstuvwxyz▁", 262_144, 12)
	return checkpoint.Meta{"tokenizer.ggml.model": "gemma4", keyTokens: tokens, keyMerges: slices.Concat(merges, merges)[:514_906]}
}

func TestFootprintBoundsWhatNewAllocates(t *testing.T) {
	for _, meta := range []checkpoint.Meta{largeMeta(), gemmaSizedMeta()} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		mustNew(t, meta)
		runtime.ReadMemStats(&after)
		if used, bound := int64(after.TotalAlloc-before.TotalAlloc), Footprint(meta); used > bound || bound > 2*used {
			t.Errorf("New allocated %d bytes; Footprint is %d", used, bound)
		}
	}
}

func TestConcurrentUse(t *testing.T) {
	g := readGolden(t)
	f := g.Families["qwen2"]
	tok := mustNew(t, byteLevelMeta("qwen2", f.Tokens, f.Merges))
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			for i, text := range g.Texts {
				wantEqual(t, text, tok.Encode(text), f.IDs[i])
			}
		})
	}
	group.Wait()
}

// FuzzEncode checks that any bytes come back from their tokens.
func FuzzEncode(f *testing.F) {
	var all []*Tokenizer
	for pre, family := range readGolden(f).Families {
		all = append(all, mustNew(f, byteLevelMeta(pre, family.Tokens, family.Merges)))
	}
	pieces := mustNew(f, sentencePieceMeta("▁a", "漢字", "▁", "a", "漢", "字"))
	for _, seed := range []string{"a\x00b", "\xff\xc3 \xe2\x80", "'", " ", "e\u0301<s>", strings.Repeat("漢字\x80", 200)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, tok := range all {
			if got := decode(tok, tok.Encode(text)); got != text && (!tok.nfc || got != toNFC(text)) {
				t.Errorf("got back %q", got)
			}
		}
		if got := decode(pieces, pieces.Encode(text)); text != "" && got != " "+strings.ReplaceAll(text, "▁", " ") {
			t.Errorf("SentencePiece gave back %q", got)
		}
	})
}

// FuzzNew checks that a vocabulary is refused or else works.
func FuzzNew(f *testing.F) {
	f.Add("a,b,ab,<s>", "a b", []byte{1, 1, 1, 3}, false, 3, "ab<s>c")
	f.Add("<unk>,<0x41>,▁,▁a,", "", []byte{2, 6, 1, 1, 4}, true, 0, "A a é")
	f.Fuzz(func(t *testing.T, tokens, merges string, types []byte, pieces bool, eos int, text string) {
		meta := byteLevelMeta("llama3", strings.Split(tokens, ","), strings.Split(merges, ","))
		meta[keyTypes], meta["tokenizer.ggml.eos_token_id"] = types, eos
		if pieces {
			meta["tokenizer.ggml.model"], meta[keyScores] = "llama", make([]float32, len(types))
		}
		tok, err := New(meta)
		if err != nil {
			return
		}
		for _, id := range tok.EncodeSpecial(text) {
			if !tok.has(id) {
				t.Errorf("id %d is outside the vocabulary", id)
			}
		}
		if ids := tok.Encode(text); slices.ContainsFunc(ids, func(id int32) bool { return tok.kinds[id].marker() }) {
			t.Errorf("Encode gave a marker in %v", ids)
		}
	})
}

package tokenizer

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/pipit/pipit/quant/checkpoint"
)

// golden is what testdata/golden.py writes. Each list has an entry for each text.
type golden struct {
	Texts    []string
	Families map[string]struct {
		Tokens, Merges []string
		Words          [][]int // lengths in bytes
		IDs            [][]int32
	}
	Smol, SmolSpecial [][]int32
	Pieces            map[string]struct {
		Tokens, Merges []string
		Types          []int32
		Texts          []string
		IDs            [][]int32
	}
}

func readGolden(t testing.TB) (g golden) {
	t.Helper()
	if err := json.Unmarshal([]byte(readFile(t, "testdata/golden.json")), &g); err != nil {
		t.Fatal(err)
	}
	return g
}

func readFile(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func readMeta(t testing.TB, path string) checkpoint.Meta {
	t.Helper()
	c, err := checkpoint.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	return c.Meta
}

func mustNew(t testing.TB, meta checkpoint.Meta) *Tokenizer {
	t.Helper()
	tok, err := New(meta)
	if err != nil {
		t.Fatal(err)
	}
	return tok
}

func byteLevelMeta(pre string, tokens, merges []string) checkpoint.Meta {
	return checkpoint.Meta{"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": pre, keyTokens: tokens, keyMerges: merges}
}

// byteTokens returns the 256 one-byte tokens of a byte-level vocabulary, in byte order.
func byteTokens() []string {
	tokens := make([]string, 256)
	for r, b := range alphabet {
		tokens[b] = string(rune(r))
	}
	return tokens
}

// sentencePieceMeta has <unk>, <s> and </s>, then the byte tokens, then pieces by falling score.
func sentencePieceMeta(pieces ...string) checkpoint.Meta {
	tokens, types := []string{"<unk>", "<s>", "</s>"}, []int32{2, 3, 3}
	for b := range 256 {
		tokens, types = append(tokens, fmt.Sprintf("<0x%02X>", b)), append(types, 6)
	}
	scores := make([]float32, len(tokens))
	for i, piece := range pieces {
		tokens, types, scores = append(tokens, piece), append(types, 1), append(scores, float32(2-i))
	}
	return checkpoint.Meta{
		"tokenizer.ggml.model": "llama", keyTokens: tokens, keyTypes: types, keyScores: scores,
		"tokenizer.ggml.unknown_token_id": 0, "tokenizer.ggml.bos_token_id": 1, "tokenizer.ggml.eos_token_id": 2,
	}
}

// randomVocabulary merges random tokens over these letters until there are size tokens. As in
// Llama 3, some tokens are made by several merges.
func randomVocabulary(rng *rand.Rand, letters string, size, longest int) (tokens, merges []string) {
	tokens = byteTokens()
	pool, seen := strings.Split(letters, ""), map[string]bool{}
	for len(tokens) < size {
		left, right := pool[rng.IntN(len(pool))], pool[rng.IntN(min(len(pool), 2000))]
		if len(left+right) > longest || seen[left+" "+right] {
			continue
		}
		if !seen[left+right] {
			tokens, pool = append(tokens, left+right), append(pool, left+right)
		}
		merges = append(merges, left+" "+right)
		seen[left+right], seen[left+" "+right] = true, true
	}
	return tokens, merges
}

func randomText(rng *rand.Rand, atoms []string, most int) string {
	var text strings.Builder
	for range 1 + rng.IntN(most) {
		text.WriteString(atoms[rng.IntN(len(atoms))])
	}
	return text.String()
}

func decode(tok *Tokenizer, ids []int32) string {
	var text []byte
	for _, id := range ids {
		text = append(text, tok.Piece(id)...)
	}
	return string(text)
}

func spellings(tok *Tokenizer, ids []int32) (all []string) {
	for _, id := range ids {
		all = append(all, tok.Spelling(id))
	}
	return all
}

func wantEqual[T comparable](t testing.TB, text string, got, want []T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%q:\n got %#v\nwant %#v", text, got, want)
	}
}

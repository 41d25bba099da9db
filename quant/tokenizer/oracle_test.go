package tokenizer

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/dlclark/regexp2/v2"

	"github.com/pipit/pipit/hal/testenv"
)

func TestLlamaCppCases(t *testing.T) {
	for _, name := range []string{"gpt-2", "llama-spm", "bert-bge"} {
		t.Run(name, func(t *testing.T) {
			path := testenv.Cases(t, "tokenizer-cases", "ggml-vocab-"+name+".gguf")
			tok := mustNew(t, readMeta(t, path))
			texts := strings.Split(readFile(t, path+".inp"), "\n__ggml_vocab_test__\n")
			lines := strings.Split(readFile(t, path+".out"), "\n")
			if len(texts) != len(lines) || len(texts) < 40 {
				t.Fatalf("%d texts and %d answers", len(texts), len(lines))
			}
			for i, text := range texts {
				var got []string
				for _, id := range tok.Encode(text) {
					got = append(got, strconv.Itoa(int(id)))
				}
				wantEqual(t, text, got, strings.Fields(lines[i]))
			}
		})
	}
}

func TestSmolLM2MatchesHuggingFace(t *testing.T) {
	tok, g := mustNew(t, readMeta(t, testenv.Model(t))), readGolden(t)
	for i, text := range g.Texts {
		wantEqual(t, text, tok.Encode(text), g.Smol[i])
		wantEqual(t, text, tok.EncodeSpecial(text), g.SmolSpecial[i])
	}
}

func TestFamiliesMatchHuggingFace(t *testing.T) {
	g := readGolden(t)
	for _, pre := range []string{"gpt-2", "smollm", "llama-bpe", "qwen2", "qwen35", "gpt-4o"} {
		t.Run(pre, func(t *testing.T) {
			f := g.Families[pre]
			tok := mustNew(t, byteLevelMeta(pre, f.Tokens, f.Merges))
			for i, text := range g.Texts {
				var lengths []int
				for _, word := range words(tok.split, text) {
					lengths = append(lengths, len(word))
				}
				wantEqual(t, text, lengths, f.Words[i])
				wantEqual(t, text, tok.Encode(text), f.IDs[i])
				wantEqual(t, text, tok.Encode(text), f.IDs[i]) // now with its words remembered
			}
		})
	}
}

func words(split func(string) int, text string) (all []string) {
	for text != "" {
		n := split(text)
		all, text = append(all, text[:n]), text[n:]
	}
	return all
}

func TestSplittersMatchTheirExpressions(t *testing.T) {
	const gpt2 = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`
	const llama3 = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	atoms := strings.Split("    \t\r\n\n\v\x00\u0085\u00a0\u3000'''.!/sStTrevmlLdǅʰé\u0301\u0301漢123٣½😀", "")
	for pre, patterns := range map[string][]string{
		"gpt-2":     {gpt2},
		"smollm":    {`\p{N}|\P{N}+`, gpt2},
		"llama-bpe": {llama3},
		"qwen2":     {strings.Replace(llama3, "{1,3}", "", 1)},
		"qwen35":    {strings.NewReplacer("{1,3}", "", `\p{L}+`, `[\p{L}\p{M}]+`, `\s\p{L}`, `\s\p{L}\p{M}`).Replace(llama3)},
		"gpt-4o": {strings.NewReplacer("LEAD", `[^\r\n\p{L}\p{N}]?`, "BIG", `[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`, "SMALL", `[\p{Ll}\p{Lm}\p{Lo}\p{M}]`, "END", `(?i:'s|'t|'re|'ve|'m|'ll|'d)?`).
			Replace(`LEADBIG*SMALL+END|LEADBIG+SMALL*END|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+`)},
	} {
		var stages []*regexp2.Regexp
		for _, pattern := range patterns {
			stages = append(stages, regexp2.MustCompile(pattern))
		}
		rng := rand.New(rand.NewPCG(1, 2))
		for i := 0; i < 10000 && !t.Failed(); i++ {
			text := randomText(rng, atoms, 16)
			wantEqual(t, pre+": "+text, words(byteLevelFamilies[pre].split, text), matches(t, stages, text))
		}
	}
}

// matches cuts text by the first expression, and each match by the rest.
func matches(t *testing.T, stages []*regexp2.Regexp, text string) (all []string) {
	if len(stages) == 0 {
		return []string{text}
	}
	spans, err := stages[0].FindAllStringIndex(text, -1)
	if err != nil {
		t.Fatal(err)
	}
	for _, span := range spans {
		all = append(all, matches(t, stages[1:], text[span[0]:span[1]])...)
	}
	return all
}

// plainBPE is the textbook algorithm.
func plainBPE(text string, rank func(left, right string) (int, bool)) []string {
	parts := strings.Split(text, "")
	for {
		best, bestRank := -1, 0
		for i := range len(parts) - 1 {
			if r, ok := rank(parts[i], parts[i+1]); ok && (best < 0 || r < bestRank) {
				best, bestRank = i, r
			}
		}
		if best < 0 {
			return parts
		}
		parts = slices.Replace(parts, best, best+2, parts[best]+parts[best+1])
	}
}

func positions(list []string) map[string]int {
	at := map[string]int{}
	for i, s := range list {
		at[s] = i
	}
	return at
}

func TestLongWordsMatchPlainBPE(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	for range 30 {
		tokens, merges := randomVocabulary(rng, "abc", 300, 6)
		rng.Shuffle(len(merges), func(i, j int) { merges[i], merges[j] = merges[j], merges[i] })
		tok, ranks := mustNew(t, byteLevelMeta("gpt-2", tokens, merges)), positions(merges)
		text := randomText(rng, []string{"a", "b", "c", "aaaa", "ababab"}, 400)
		want := plainBPE(text, func(left, right string) (int, bool) { r, ok := ranks[left+" "+right]; return r, ok })
		wantEqual(t, text, spellings(tok, tok.Encode(text)), want)
	}
}

// In this vocabulary pairs merge from the right, so the last character decides every token.
func TestAWordsEndCanChangeItsStart(t *testing.T) {
	var chars, pairs []string
	for i := range 1001 {
		chars = append(chars, string(rune(0x4e00+i)))
		if i > 0 {
			pairs = append(pairs, chars[i-1]+chars[i])
		}
	}
	slices.Reverse(pairs)
	tok, ranks := mustNew(t, sentencePieceMeta(slices.Concat(pairs, chars, []string{"▁"})...)), positions(pairs)
	for _, n := range []int{1000, 1001} {
		text := strings.Join(chars[:n], "")
		want := plainBPE(" "+text, func(left, right string) (int, bool) { r, ok := ranks[left+right]; return r, ok })
		wantEqual(t, strconv.Itoa(n), spellings(tok, tok.Encode(text)), want)
	}
}

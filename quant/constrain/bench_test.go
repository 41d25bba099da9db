package constrain

import (
	"encoding/base64"
	"flag"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pipit/pipit/hal/testenv"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/constrain/schema"
	"github.com/pipit/pipit/quant/tokenizer"
)

var ranksFile = flag.String("ranks", "", "Llama 3's tokenizer.model, to use in place of SmolLM2's vocabulary")

func realTokens(t testing.TB) Tokens {
	t.Helper()
	var meta checkpoint.Meta
	if *ranksFile != "" {
		meta = readRanks(t, *ranksFile)
	} else {
		file, err := checkpoint.Open(testenv.Model(t))
		check(t, err)
		defer func() { _ = file.Close() }()
		meta = file.Meta
	}
	tokens, err := tokenizer.New(meta)
	check(t, err)
	return tokens
}

// readRanks reads a token in base64 from each line. Any two tokens that make a third may merge.
func readRanks(t testing.TB, path string) checkpoint.Meta {
	data, err := os.ReadFile(path)
	check(t, err)
	var tokens, merges []string
	known := map[string]bool{}
	for line := range strings.Lines(string(data)) {
		piece, err := base64.StdEncoding.DecodeString(strings.Fields(line)[0])
		check(t, err)
		tokens = append(tokens, printable(piece))
		known[printable(piece)] = true
	}
	for _, token := range tokens {
		for i := range token {
			if known[token[:i]] && known[token[i:]] {
				merges = append(merges, token[:i]+" "+token[i:])
			}
		}
	}
	return checkpoint.Meta{"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": "llama3", "tokenizer.ggml.merges": merges,
		"tokenizer.ggml.tokens": append(tokens, "<|eot_id|>"), "tokenizer.ggml.eos_token_id": int64(len(tokens))}
}

// printable spells bytes as a byte-level vocabulary does.
func printable(piece []byte) string {
	var text []rune
	for _, b := range piece {
		switch r := rune(b); {
		case r <= ' ':
			text = append(text, 256+r)
		case 0x7F <= r && r <= 0xA0:
			text = append(text, 256+33+r-0x7F)
		case r == 0xAD:
			text = append(text, 256+67)
		default:
			text = append(text, r)
		}
	}
	return string(text)
}

type timings []time.Duration

func (all *timings) time(f func()) {
	begin := time.Now()
	f()
	*all = append(*all, time.Since(begin))
}

func (all timings) report(b *testing.B, name string) {
	slices.Sort(all)
	for label, i := range map[string]int{"p50": len(all) / 2, "p99": len(all) * 99 / 100, "max": len(all) - 1} {
		b.ReportMetric(float64(all[i].Nanoseconds())/1e3, name+"-"+label+"-µs")
	}
}

// BenchmarkCases times every token of every valid instance, each under a newly compiled schema.
// A mask's time includes advancing by the token before it.
func BenchmarkCases(b *testing.B) {
	cases, tokens := schemaCases(b), realTokens(b)
	v := NewVocabulary(tokens, tokens.Size())
	_, err := v.index()
	check(b, err)
	var compiles, masks, forcings timings
	forced := 0
	for b.Loop() {
		for _, c := range cases {
			var constraint Constraint
			compile := func() { v.Forget(); constraint, err = schemaConstraint(v, c.Schema) }
			compiles.time(compile)
			for _, test := range c.Tests {
				if text, _ := schema.Respell(test.Data); test.Valid && err == nil {
					compile()
					timeMasks(constraint, encode(tokens, string(text)), &masks)
					compile()
					forced += timeForced(constraint, encode(tokens, string(text)), &forcings)
				}
			}
		}
	}
	compiles.report(b, "compile")
	masks.report(b, "mask")
	forcings.report(b, "forced")
	b.ReportMetric(float64(len(masks)/b.N), "masks")
	b.ReportMetric(100*float64(forced)/float64(len(forcings)), "%forced")
}

func timeMasks(c Constraint, tokens []int32, all *timings) {
	var mask Mask
	all.time(func() { mask = c.Allowed() })
	for i := 0; i < len(tokens) && mask.Has(tokens[i]); i++ {
		all.time(func() { c.Advance(tokens[i]); mask = c.Allowed() })
	}
}

// timeForced returns how many of the tokens were forced.
func timeForced(c Constraint, tokens []int32, all *timings) (count int) {
	var forced []int32
	for _, token := range tokens {
		all.time(func() { forced = c.Forced(forced[:0]) })
		if len(forced) > 0 && forced[0] == token {
			count++
		}
		if !c.Advance(token) {
			break
		}
	}
	return count
}

// BenchmarkIndex times what the first constraint on a model waits for.
func BenchmarkIndex(b *testing.B) {
	tokens := realTokens(b)
	b.ReportAllocs()
	for b.Loop() {
		_, err := newIndex(tokens, tokens.Size())
		check(b, err)
	}
	b.ReportMetric(float64(tokens.Size()), "tokens")
}

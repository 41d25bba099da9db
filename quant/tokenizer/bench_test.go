package tokenizer

import (
	"fmt"
	"go/build"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pipit/pipit/hal/testenv"
)

func BenchmarkNew(b *testing.B) {
	meta := largeMeta()
	b.ReportAllocs()
	for b.Loop() {
		mustNew(b, meta)
	}
}

// BenchmarkProse encodes Newton's Opticks, which ships with Go, with a new tokenizer each time
// so that no word is remembered.
func BenchmarkProse(b *testing.B) {
	meta := readMeta(b, testenv.Model(b))
	text := readFile(b, filepath.Join(build.Default.GOROOT, "src", "testdata", "Isaac.Newton-Opticks.txt"))
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		b.StopTimer()
		tok := mustNew(b, meta)
		b.StartTimer()
		tok.Encode(text)
	}
}

// BenchmarkRuns shows that the rate does not fall as one word grows.
func BenchmarkRuns(b *testing.B) {
	meta := readMeta(b, testenv.Model(b))
	rng := rand.New(rand.NewPCG(7, 8))
	for _, pre := range []string{"smollm", "llama3"} {
		meta["tokenizer.ggml.pre"] = pre
		tok := mustNew(b, meta)
		for _, run := range [][2]string{{"word", "etaoinshrdlu"}, {"letter", "a"}, {"spaces", " "}, {"digits", "0123456789"}} {
			for _, size := range []int{1 << 16, 1 << 20} {
				text := strings.Map(func(rune) rune { return rune(run[1][rng.IntN(len(run[1]))]) }, strings.Repeat(" ", size))
				b.Run(fmt.Sprintf("%s/%s/%dKiB", pre, run[0], size>>10), func(b *testing.B) {
					b.SetBytes(int64(size))
					for b.Loop() {
						tok.Encode(text)
					}
				})
			}
		}
	}
}

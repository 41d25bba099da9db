package ensemble

import (
	"context"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/pipit/pipit/agent/job"
)

// A column is the oracle's value: all its items at once.
type column struct {
	name, stream string // a stream's name starts with that of the one around it
	items        []item
}

type item struct{ place, text string } // a place starts with that of the item that it arose from

func digest(text string) string {
	sum := crc32.ChecksumIEEE([]byte(text))
	return strings.Repeat(fmt.Sprintf("%x ", sum), int(sum%3)) + "."
}

// grow adds a random step, and works out its column.
func grow(rng *rand.Rand, columns []column) (made column, step string, used []string) {
	a, b := columns[rng.IntN(len(columns))], columns[rng.IntN(len(columns))]
	made = column{name: fmt.Sprint("v", len(columns)), stream: a.stream}
	each := func(f func(item) []string) {
		for _, it := range a.items {
			for i, text := range f(it) {
				made.items = append(made.items, item{it.place + strings.Repeat(fmt.Sprint(i, "/"), min(len(made.stream)-len(a.stream), 1)), text})
			}
		}
	}
	switch choice := rng.IntN(6); {
	case choice < 3 && strings.HasPrefix(a.stream, b.stream):
		each(func(it item) []string {
			outer := slices.IndexFunc(b.items, func(o item) bool { return strings.HasPrefix(it.place, o.place) })
			return []string{it.text + "+" + b.items[outer].text}
		})
		return made, filled("{{"+a.name+"}}+{{"+b.name+"}}", made.name), []string{a.name, b.name}
	case choice == 3:
		made.stream += made.name + "/"
		each(func(it item) []string { return strings.Fields(it.text) })
		step = words(a.name, made.name)
	case choice == 4:
		made.stream += made.name + "/"
		each(func(it item) []string { return strings.SplitAfter(digest(it.text), " ") })
		step = stepOf("chat", "prompt="+a.name, "chunk="+made.name, "")
	default:
		each(func(it item) []string { return []string{digest(it.text)} })
		step = stepOf([]string{"chat", "plain"}[choice%2], []string{"prompt=", "q="}[choice%2]+a.name, []string{"text=", "a="}[choice%2]+made.name, "")
	}
	return made, step, []string{a.name}
}

func randomEnsemble(rng *rand.Rand, input string) (steps []string, outputs string, want map[string]any) {
	columns, used := []column{{name: "v0", items: []item{{"", input}}}}, map[string]bool{}
	for range 1 + rng.IntN(12) {
		made, step, names := grow(rng, columns)
		columns, steps = append(columns, made), append(steps, step)
		for _, name := range names {
			used[name] = true
		}
	}
	want = map[string]any{}
	for _, c := range columns[1:] {
		if used[c.name] && rng.IntN(4) > 0 {
			continue
		}
		texts := []string{}
		for _, it := range c.items {
			texts = append(texts, it.text)
		}
		if outputs, want[c.name] = outputs+" "+c.name, texts; c.stream == "" {
			want[c.name] = texts[0]
		}
	}
	return steps, outputs, want
}

func TestRandomGraphsInAnyOrder(t *testing.T) {
	jittery := func(seeded bool) runnerFunc {
		return answering(func(_ context.Context, prompt string, r job.Request) (string, error) {
			for range rand.IntN(4) {
				runtime.Gosched()
			}
			if seeded {
				prompt += fmt.Sprint(*r.Seed)
			}
			return digest(prompt), nil
		})
	}
	for seed := range uint64(200) {
		rng := rand.New(rand.NewPCG(seed, 0))
		steps, outputs, want := randomEnsemble(rng, "a b c d e")
		var seeded string
		for _, inflight := range []int{1, 4, 0} {
			rng.Shuffle(len(steps), func(i, j int) { steps[i], steps[j] = steps[j], steps[i] })
			g := graphOf(t, limited(inflight, fileOf("v0", outputs, steps...)), "plain", plainFile)
			call(t.Context(), g, jittery(false), prompt("a b c d e")).expect(t, string(job.Encode(want)))
			// Seeds, too, depend on neither the order nor the timing.
			o := call(t.Context(), g, jittery(true), `"seed":5,`+prompt("a b c d e"))
			if seeded != "" {
				o.expect(t, seeded)
			}
			seeded = string(job.Encode(o.Outputs))
		}
	}
}

package models

import (
	"bytes"
	"flag"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/model/modeltest"
	"github.com/pipit/pipit/store"
)

var damagedFiles = flag.Int("damaged", 12, "`number` of damaged files of each kind to run, of those whose header passes")

// damages returns copies of c that each have one odd setting or one tensor of wild numbers.
func damages(c *checkpoint.Checkpoint) map[string]*checkpoint.Checkpoint {
	all := map[string]*checkpoint.Checkpoint{}
	for key := range c.Meta {
		for _, value := range []any{
			uint32(0), uint32(1), uint32(16), uint32(289), uint32(4096), uint32(math.MaxUint32), int32(-1), float32(1e-40), float32(1e38), "x",
			[]int32{-1, 1 << 30}, []string{"", ""}, []float32{1e38, 1e38, 1e38},
		} {
			meta := maps.Clone(c.Meta)
			meta[key] = value
			all[fmt.Sprint(key, " = ", value)] = must(checkpoint.New(meta, c.Tensors))
		}
	}
	for i, t := range c.Tensors {
		for _, fill := range []string{"\x00\x00", "\xff\xff", "\x7b\x7b", "\x00\xfc"} { // as float16: zero, NaN, huge and -Inf
			tensors := slices.Clone(c.Tensors)
			tensors[i] = checkpoint.NewTensor(t.Name, t.Format, t.Shape, bytes.Repeat([]byte(fill), int(t.Size()/2)))
			all[fmt.Sprintf("%s of %x", t.Name, fill)] = must(checkpoint.New(c.Meta, tensors))
		}
	}
	return all
}

// A panic or a hang is the failure.
func TestADamagedEncoderIsRefusedOrRuns(t *testing.T) {
	sources, image := modeltest.OfEachKind(t), parts(filePart("image", photo(t)))
	for name, input := range map[string]string{
		"embed": `"op":"embed","truncate":true,"input":"the sensor"`, "hear": `"op":"transcribe",` + parts(filePart("audio", babble(1))),
		"classify": image, "see": `"max_tokens":2,` + image,
	} {
		file := must(checkpoint.Open(sources[name]))
		t.Cleanup(func() { _ = file.Close() })
		all := damages(must(file.Quantized(quant.Q8_0)))
		passed := slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(damage string) bool {
			_, err := model.Describe(all[damage])
			return err != nil
		})
		r := newRig(t)
		for _, i := range rand.New(rand.NewPCG(1, 1)).Perm(len(passed))[:min(*damagedFiles, len(passed))] {
			t.Run(passed[i], func(t *testing.T) {
				if _, err := r.store.Add(t.Context(), name, modeltest.Save(t, all[passed[i]]), store.AddOptions{}); err == nil {
					r.run("%s", input)
					r.expect("", `"op":"unload","model":%q`, name)
				}
			})
		}
	}
}

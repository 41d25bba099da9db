package load

import (
	"testing"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/quant"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/model/modeltest"
)

func TestASketchIsAdmittedAsItsFileIs(t *testing.T) {
	pool := kernel.NewPool(2)
	defer pool.Close()
	for format, o := range map[quant.Format]job.LoadOptions{
		quant.Q4_0: {},
		quant.F32:  {Context: new(int32(300)), KVCache: job.F16Cache, Quantization: &job.Packing{Bits: 5}},
	} {
		path := modeltest.Write(t, modeltest.Options{Architecture: "qwen3", Format: format, Vocab: 2000})
		whole, err := Open("m", o, func(string) (string, error) { return path, nil })
		if err != nil {
			t.Fatal(err)
		}
		defer whole.Close()
		c, _ := checkpoint.Open(path)
		defer func() { _ = c.Close() }()
		sketch, _ := Sketch(c)
		sketched, err := OpenSketch(sketch, o)
		if err != nil || len(sketch) > 1<<10 {
			t.Fatalf("%d bytes: %v", len(sketch), err)
		}
		for _, tier := range kernel.Tiers() {
			d := Device{Tier: tier, Pool: pool, Memory: BoardMemory(1 << 30)}
			want, _ := d.Admit(whole, Use{})
			if got, err := d.Admit(sketched, Use{}); err != nil || got.Need != want.Need {
				t.Errorf("%s: %+v, want %+v: %v", tier.Name(), got.Need, want.Need, err)
			}
		}
	}
}

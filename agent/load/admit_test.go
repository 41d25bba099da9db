package load

import (
	"testing"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/quant/checkpoint"
	"github.com/pipit/pipit/quant/kernel"
	"github.com/pipit/pipit/quant/model"
	"github.com/pipit/pipit/quant/model/modeltest"
)

func setup(t *testing.T, trained int) (Device, *checkpoint.Checkpoint) {
	pool := kernel.NewPool(1)
	t.Cleanup(pool.Close)
	return Device{Tier: kernel.Tiers()[0], Pool: pool}, modeltest.New(t, modeltest.Options{Context: trained})
}

func TestAdmit(t *testing.T) {
	d, c := setup(t, 8192)
	need := func(context, sequences int) int64 {
		plan, err := d.Admit(c, model.Options{Context: context, Sequences: sequences}, Others{})
		if err != nil {
			t.Fatal(err)
		}
		return ProcessBytes + plan.Bytes
	}
	const mib = 1 << 20
	idle := Others{Held: 300 * mib, Idle: []int64{100 * mib, 100 * mib}}
	type shape struct{ context, sequences, evict int }
	for name, test := range map[string]struct {
		limit       int64
		others      Others
		stated, got shape // got is zero for a refusal
	}{
		"no limit":                  {got: shape{4096, 4, 0}},
		"an exact fit":              {limit: need(4096, 4), got: shape{4096, 4, 0}},
		"sequences go first":        {limit: need(4096, 4) - 1, got: shape{4096, 3, 0}},
		"then the context":          {limit: need(1024, 1), got: shape{1024, 1, 0}},
		"but not all of it":         {limit: need(256, 1) - 1},
		"a stated context stays":    {limit: need(2000, 1) - 1, stated: shape{context: 2000}},
		"so does a stated batch":    {limit: need(512, 6), stated: shape{sequences: 6}, got: shape{512, 6, 0}},
		"no eviction for sequences": {limit: need(4096, 1) + 300*mib, others: idle, got: shape{4096, 1, 0}},
		"eviction for the context":  {limit: need(4096, 1) + 300*mib - 1, others: idle, got: shape{4096, 4, 1}},
		"two evictions":             {limit: need(4096, 4) + 100*mib, others: idle, got: shape{4096, 4, 2}},
		"a busy model counts":       {limit: need(256, 1) + 100*mib - 1, others: idle},
	} {
		d := Device{d.Tier, d.Pool, test.limit}
		plan, err := d.Admit(c, model.Options{Context: test.stated.context, Sequences: test.stated.sequences}, test.others)
		if got := (shape{plan.Context, plan.Sequences, plan.Evict}); got != test.got {
			t.Errorf("%s: %+v, %v; want %+v", name, got, err, test.got)
		}
		if err == nil {
			continue
		}
		if e := job.AsError(err); e.Code != job.InsufficientMemory || e.AvailableBytes != test.limit || e.RequiredBytes != test.limit+1 {
			t.Errorf("%s: %s", name, job.Encode(e))
		}
	}
}

func TestTheDefaultContextIsAtMostTheTrainedOne(t *testing.T) {
	d, c := setup(t, 100)
	if plan, err := d.Admit(c, model.Options{}, Others{}); plan.Context != 100 {
		t.Errorf("%+v, %v", plan, err)
	}
}

func TestTheSystemsMemoryLimitsToo(t *testing.T) {
	d, c := setup(t, 100)
	_, err := d.Admit(c, model.Options{Context: 1 << 24, Sequences: 64}, Others{})
	if err == nil || job.AsError(err).Code != job.InsufficientMemory || job.AsError(err).RequiredBytes < 1<<38 {
		t.Errorf("got %v", err)
	}
}

package load

import (
	"testing"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/quant/model"
)

func TestAShortJobReachesAllOfItsFixedState(t *testing.T) {
	p := Plan{Options: model.Options{Context: 4096, Sequences: 2}, Own: job.Need{KVCache: 1000}, fixed: 200}
	for _, c := range [][3]int{{0, 512, 1000}, {1, 512, 800}, {1, 4096, 500}, {3, 9000, 0}} {
		if got := p.Unreached(c[0], c[1]); got != int64(c[2]) {
			t.Errorf("%d sequences of %d tokens leave %d bytes, want %d", c[0], c[1], got, c[2])
		}
	}
}

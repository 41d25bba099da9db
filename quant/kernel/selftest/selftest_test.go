package selftest

import (
	"os"
	"testing"
	"unsafe"

	"github.com/pipit/pipit/quant/kernel"
)

func TestEveryTier(t *testing.T) {
	tiers := kernel.Tiers()
	if want := os.Getenv("PIPIT_TEST_TIER"); want != "" && tiers[0].Name() != want {
		t.Fatalf("this CPU should get the %s tier, and got %s", want, tiers[0].Name())
	}
	for _, tier := range tiers {
		for _, check := range Run(tier) {
			if check.Err != nil {
				t.Errorf("%s, %s: %v", tier.Name(), check.Name, check.Err)
			}
		}
	}
}

func TestGuardPagesCatchAnOverRead(t *testing.T) {
	err := attempt(kernel.Tiers()[0], func(tr *trial) { tr.Max(unsafe.Slice(&tr.floats(16)[0], 32)) })
	if err == nil {
		t.Error("a kernel read past its buffer unnoticed")
	}
}

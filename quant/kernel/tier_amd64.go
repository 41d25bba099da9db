package kernel

import "github.com/pipit/pipit/hal"

func assemblyTiers(cpu hal.CPU) []*Tier {
	if cpu.AVX2 {
		return []*Tier{{"avx2", avx2Routines()}}
	}
	return nil
}

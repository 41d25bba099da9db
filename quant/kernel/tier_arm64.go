package kernel

import "github.com/pipit/pipit/hal"

func assemblyTiers(cpu hal.CPU) (usable []*Tier) {
	if cpu.DotProd {
		usable = append(usable, &Tier{"neon-dot", neonDotRoutines()})
	}
	if cpu.NEON {
		usable = append(usable, &Tier{"neon", neonRoutines()})
	}
	return usable
}

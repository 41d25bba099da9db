//go:build !amd64 && !arm64

package kernel

import "github.com/pipit/pipit/hal"

func assemblyTiers(hal.CPU) []*Tier { return nil }

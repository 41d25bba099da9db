package sample

import (
	"fmt"
	"math"
)

// Params says how tokens are chosen. The zero value is greedy with every filter off.
//
// The penalties apply first, to the tokens generated so far and not to the prompt. Then come
// Temperature, TopK, TopP and MinP, each on what the one before leaves.
type Params struct {
	Temperature      float64 // divides the logits; 0 is greedy
	TopP             float64 // keeps the fewest best tokens that reach this probability; 0 or 1 is off
	MinP             float64 // drops tokens less than this fraction as likely as the best
	RepeatPenalty    float64 // divides a used token's logit, or multiplies a negative one; 0 or 1 is off
	PresencePenalty  float64 // subtracted from a used token's logit
	FrequencyPenalty float64 // subtracted once for each use
	TopK             int     // keeps this many best tokens; 0 is off
	Seed             uint64
}

// These bounds keep scaled and penalized logits finite in float32.
const (
	maxPenalty     = 100
	maxTemperature = 1e6
	minTemperature = 1e-6 // anything colder is greedy
)

// Validate names the first parameter that is out of range.
func (p Params) Validate() error {
	for _, r := range []struct {
		name             string
		value, low, high float64
	}{
		{"temperature", p.Temperature, 0, maxTemperature},
		{"top_k", float64(p.TopK), 0, math.Inf(1)},
		{"top_p", p.TopP, 0, 1},
		{"min_p", p.MinP, 0, 1},
		{"repeat_penalty", p.repeat(), 1.0 / maxPenalty, maxPenalty},
		{"presence_penalty", p.PresencePenalty, -maxPenalty, maxPenalty},
		{"frequency_penalty", p.FrequencyPenalty, -maxPenalty, maxPenalty},
	} {
		if math.IsNaN(r.value) || r.value < r.low || r.value > r.high {
			return fmt.Errorf("%s is %g: give a value from %g to %g", r.name, r.value, r.low, r.high)
		}
	}
	return nil
}

func (p Params) repeat() float64 {
	if p.RepeatPenalty == 0 {
		return 1
	}
	return p.RepeatPenalty
}

// keep is how many of the best tokens can be chosen; 0 means all.
func (p Params) keep(vocab int) int {
	switch {
	case p.Temperature < minTemperature:
		return 1
	case p.TopK >= vocab:
		return 0
	}
	return p.TopK
}

func (p Params) penalizes() bool {
	return p.repeat() != 1 || p.PresencePenalty != 0 || p.FrequencyPenalty != 0
}

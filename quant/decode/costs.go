package decode

import "time"

// costs decides how much drafting pays on this device. It takes a step to cost a fixed time, for
// reading the weights, and a time for each token, and measures both. Neither affects any output.
type costs struct {
	step, token float64 // seconds; 0 until measured
	// credit is the time that drafting has gained, with a small allowance to try it on. It is
	// capped, so that drafting soon stops when it no longer pays, whatever it gained before.
	credit float64
}

const (
	// manyTokens or more make a step whose time is nearly all that of its tokens.
	manyTokens = 16
	// usualShare is a token's time over the fixed one, until both are measured.
	usualShare = 0.25
	// caution raises the threshold, since a step that drafting saves would have had drafts of its own.
	caution     = 1.2
	allowance   = 0.01 // of all steps' time
	creditSteps = 8
)

func (c *costs) record(tokens int, took time.Duration) {
	seconds := took.Seconds()
	if tokens >= manyTokens {
		blend(&c.token, seconds/float64(tokens))
	} else {
		blend(&c.step, max(seconds-c.token*float64(tokens), seconds/8))
	}
	c.gain(allowance * seconds)
}

// blend follows a mean, but lets no stall of the machine move it far.
func blend(mean *float64, sample float64) {
	if *mean == 0 {
		*mean = sample
	}
	*mean += (min(sample, 2**mean) - *mean) / 8
}

func (c *costs) share() float64 {
	if c.step == 0 || c.token == 0 {
		return usualShare
	}
	return c.token / c.step
}

// threshold is the chance at which it pays to run so many tokens in the hope of saving a step.
// With several jobs it is higher: each has only its part of the fixed time to save.
func (c *costs) threshold(tokens, jobs int) float32 {
	stake := caution * c.share() * float64(tokens*jobs)
	return float32(stake / (1 + stake))
}

func (c *costs) affordable() bool { return c.credit >= -creditSteps*c.step/4 }

func (c *costs) gain(seconds float64) { c.credit = min(c.credit+seconds, creditSteps*c.step) }

// save counts a step that one of so many jobs did not need.
func (c *costs) save(jobs int) { c.gain(c.step / float64(jobs)) }

// waste counts tokens that were run in vain.
func (c *costs) waste(tokens int) { c.gain(-c.share() * c.step * float64(tokens)) }

// spend counts the drafter's own time.
func (c *costs) spend(d time.Duration) { c.gain(-d.Seconds()) }

package decode

import (
	"cmp"
	"time"

	"github.com/pipit/pipit/quant/packing"
)

// costs decides how much drafting pays on this device, from the times of its steps. A step's first
// token pays for reading the weights, the next few mostly hide behind that, and each further one
// costs its arithmetic. No output depends on these figures.
type costs struct {
	first, near, far float64 // seconds for a token of each kind; 0 until measured
	// credit is the time that drafting has gained, with a small allowance to try it on. It is
	// capped, so that drafting soon stops when it no longer pays, whatever it gained before.
	credit float64
	redo   float64 // as in model.Limits
}

const (
	nearTokens = packing.Tile
	manyTokens = 16   // or more make a step whose time is nearly all arithmetic
	allowance  = 0.01 // of all steps' time

	creditSteps, debtSteps = 8, 2
)

func (c *costs) record(tokens int, took time.Duration) {
	switch seconds := took.Seconds(); {
	case tokens >= manyTokens:
		blend(&c.far, seconds/float64(tokens))
	case tokens == 1 || c.first == 0:
		blend(&c.first, seconds/(1+c.further(1, tokens-1)))
	case tokens <= nearTokens: // a small difference of noisy times, so it moves slowly
		c.near = cmp.Or(c.near, c.far/2)
		c.near += (min((seconds-c.first)/float64(tokens-1), c.first) - c.near) / 16
	}
	c.gain(allowance * took.Seconds())
}

// blend follows a mean, but lets no stall of the machine move it far.
func blend(mean *float64, sample float64) {
	*mean = cmp.Or(*mean, sample)
	*mean += (min(sample, 2**mean) - *mean) / 8
}

// further is the cost of adding tokens to a step that has some, in steps of one token.
func (c *costs) further(has, tokens int) float64 {
	near, far := 0.1, 0.25
	if c.first > 0 && c.far > 0 {
		far = min(c.far/c.first, 1)
		near = min(max(cmp.Or(c.near, c.far/2)/c.first, far/3), far)
	}
	hidden := min(max(nearTokens-has, 0), tokens)
	return near*float64(hidden) + far*float64(tokens-hidden)
}

// own is the cost to one of so many jobs of running tokens in a later step, beyond that of redoing them as guesses.
func (c *costs) own(tokens, jobs int) float64 {
	return (1+c.further(1, jobs-1))/float64(jobs) + c.further(jobs, tokens-1) - c.redo*c.further(nearTokens, tokens)
}

// redoing is the part of a step's time that goes to guesses which stood in the one before.
func (c *costs) redoing(tokens int) time.Duration {
	return time.Duration(c.first * c.redo * c.further(nearTokens, tokens) * float64(time.Second))
}

// threshold is the chance at which it pays to add tokens to a step, in the hope of saving their own.
// A run of guesses that is cut short goes on in the next step, so the deeper it is, the less a guess saves.
func (c *costs) threshold(has, tokens, jobs, depth int) float32 {
	stake, caution := c.further(has, tokens), min(1.2+0.5*float64(depth), 4)
	return float32(caution * stake / (c.own(tokens, jobs) + (caution-1)*stake))
}

func (c *costs) affordable() bool { return c.credit >= -debtSteps*c.first }

func (c *costs) gain(seconds float64) { c.credit = min(c.credit+seconds, creditSteps*c.first) }

// stake counts tokens that were added to a step.
func (c *costs) stake(has, tokens int) { c.gain(-c.first * c.further(has, tokens)) }

// win counts tokens that will not need a step of their own.
func (c *costs) win(tokens, jobs int) { c.gain(c.first * c.own(tokens, jobs)) }

// spend counts the drafter's own time.
func (c *costs) spend(d time.Duration) { c.gain(-d.Seconds()) }

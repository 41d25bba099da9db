package model

import (
	"slices"
	"time"
)

// Steps between trials: few after a change, and ever more while nothing changes.
const (
	shortestWait = 8
	longestWait  = 256
)

// tuner chooses the number of threads for decoding, which is not always all of them: a Pi 5 reads
// memory faster with two than with four, and a core may be busy with another program. Results do
// not depend on the number, so now and then it times a real step with one more or one fewer.
type tuner struct {
	most, best int
	change     int // +1 or −1: the next trial
	wins       int // of that trial, in a row

	tokens      int // in the recent steps
	recent      [3]time.Duration
	steps, wait int // since the last trial, and before the next
}

func newTuner(threads int) tuner {
	return tuner{most: threads, best: threads, change: -1, wait: shortestWait}
}

func (t *tuner) trying() bool { return t.most > 1 && t.steps >= t.wait }

// threads is the number for the next step.
func (t *tuner) threads() int {
	if t.trying() {
		return t.best + t.change
	}
	return t.best
}

// record takes the time of a step that ran on threads().
func (t *tuner) record(tokens int, took time.Duration) {
	switch {
	case tokens != t.tokens:
		t.tokens, t.steps, t.wins = tokens, 0, 0
	case t.trying():
		t.judge(took)
	default:
		t.recent[t.steps%len(t.recent)] = took
		t.steps = (t.steps + 1) % (longestWait + 1)
	}
}

// judge moves to the tried number once it has been clearly faster twice running.
func (t *tuner) judge(took time.Duration) {
	slices.Sort(t.recent[:])
	if usual := t.recent[len(t.recent)/2]; took > usual-usual/32 {
		t.change, t.wait = -t.change, min(4*t.wait, longestWait)
	} else if t.wins++; t.wins < 2 {
		return
	} else {
		t.best, t.wait = t.best+t.change, shortestWait
	}
	t.steps, t.wins = 0, 0
	if next := t.best + t.change; next < 1 || next > t.most {
		t.change = -t.change
	}
}

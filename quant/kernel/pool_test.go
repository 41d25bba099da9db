package kernel

import (
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func TestPoolRunsEachTaskOnce(t *testing.T) {
	p := NewPool(5)
	defer p.Close()
	rng := rand.New(rand.NewPCG(1, 1))
	for round := range 3000 {
		counts := make([]int, rng.IntN(40))
		var busy [5]atomic.Bool
		p.Run(1+rng.IntN(5), len(counts), func(task, worker int) {
			if busy[worker].Swap(true) {
				t.Errorf("worker %d runs two tasks at once", worker)
			}
			counts[task]++
			busy[worker].Store(false)
		})
		for task, n := range counts {
			if n != 1 {
				t.Fatalf("round %d: task %d ran %d times", round, task, n)
			}
		}
		if round%500 == 0 {
			time.Sleep(3 * sleepAfter)
		}
	}
}

// The first task cannot end until all the others have, those in its own thread's share included.
func TestPoolStealsFromAStuckThread(t *testing.T) {
	p := NewPool(2)
	defer p.Close()
	var left atomic.Int32
	left.Store(9)
	release := make(chan struct{})
	p.Run(2, 10, func(task, _ int) {
		if task > 0 {
			if left.Add(-1) == 0 {
				close(release)
			}
			return
		}
		select {
		case <-release:
		case <-time.After(time.Minute):
			t.Error("tasks waited behind a stuck one")
		}
	})
}

func TestPoolSleepsWhenIdle(t *testing.T) {
	p := NewPool(2)
	defer p.Close()
	p.Run(2, 8, func(int, int) {})
	for start := time.Now(); !p.workers[1].asleep.Load(); time.Sleep(time.Millisecond) {
		if time.Since(start) > time.Minute {
			t.Fatal("the worker still spins")
		}
	}
}

func TestPoolRaisesAPanicAndCarriesOn(t *testing.T) {
	p := NewPool(3)
	defer p.Close()
	run := func(job func(int, int)) (cause any) {
		defer func() { cause = recover() }()
		p.Run(3, 9, job)
		return nil
	}
	if cause := run(func(int, int) { panic("bad") }); cause != "bad" {
		t.Errorf("got %v", cause)
	}
	if cause := run(func(int, int) {}); cause != nil {
		t.Errorf("the next run got %v", cause)
	}
}

func TestSelectRefusesWhatTheCPULacks(t *testing.T) {
	lacking := "avx2"
	if Tiers()[0].Name() == lacking {
		lacking = "neon"
	}
	for name, want := range map[string]string{lacking: "this CPU cannot run", "sse": "unknown kernel tier"} {
		if _, err := Select(name); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", name, err, want)
		}
	}
}

func TestSparedThreadsGetNoTask(t *testing.T) {
	p := NewPool(4)
	defer p.Close()
	p.Spare(3)
	done := 0
	p.Run(4, 50, func(_, worker int) {
		time.Sleep(100 * time.Microsecond) // time for another thread to join in
		if done++; worker != 0 {
			t.Errorf("worker %d got a task", worker)
		}
	})
	if done != 50 || p.Runs() != 1 {
		t.Errorf("%d tasks in %d runs", done, p.Runs())
	}
}

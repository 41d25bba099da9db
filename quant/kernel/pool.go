package kernel

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pipit/pipit/hal"
)

// A token has a hundred or more parallel regions, and waking a thread can cost as much as several
// of them, so a thread with nothing to do spins first. It soon offers its core to whoever else wants it,
// which may be a thread that holds one of our tasks, and then it sleeps.
const (
	yieldAfter = 30 * time.Microsecond
	sleepAfter = time.Millisecond
)

// Pool is a set of resident threads. Hold its lock from the first Run of a piece of work to the
// last: models that share a pool then take turns, and do not fight for the cores.
type Pool struct {
	sync.Mutex
	workers []worker // workers[0] is whoever calls Run
	stopped sync.WaitGroup
	closed  atomic.Bool
	spared  atomic.Int32

	_        [cacheLine]byte
	job      func(task, worker int)
	left     atomic.Int32 // tasks that are not yet known to be finished
	runs     atomic.Uint32
	panicked atomic.Pointer[any]
	_        [cacheLine]byte
}

type worker struct {
	// share is the range of tasks that waits for this worker: the first in the high half, the end in
	// the low. It works from the front, so that it reads memory in order, and others steal from the back.
	share  atomic.Uint64
	asleep atomic.Bool
	bell   chan struct{}
	_      [2 * cacheLine]byte
}

// NewPool starts a pool of so many threads, or of one for each usable core if that is 0.
// It raises GOMAXPROCS above that number, so that spinning never starves the rest of the program.
func NewPool(threads int) *Pool {
	if threads <= 0 {
		threads = hal.DetectCPU().Cores
	}
	runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), threads+1))
	p := &Pool{workers: make([]worker, threads)}
	for id := range p.workers {
		p.workers[id].bell = make(chan struct{}, 1)
	}
	for id := 1; id < threads; id++ {
		p.stopped.Go(func() { p.serve(id) })
	}
	return p
}

// Threads is the most that Run can use.
func (p *Pool) Threads() int { return len(p.workers) }

// Spare keeps so many threads out of later Runs. It is safe to call at any time.
func (p *Pool) Spare(threads int) { p.spared.Store(int32(threads)) }

// Runs counts the calls of Run, to show that work goes on.
func (p *Pool) Runs() uint32 { return p.runs.Load() }

// Close stops the threads.
func (p *Pool) Close() {
	p.closed.Store(true)
	for id := range p.workers {
		p.workers[id].wake()
	}
	p.stopped.Wait()
}

// Run calls job once for each task, on about so many threads, and returns when all calls have.
// No two calls overlap with the same worker, which is below Threads. A job's panic is raised here.
//
// It waits for tasks, not for threads: one that is slow or has lost its core holds up only the task in its hands.
func (p *Pool) Run(threads, tasks int, job func(task, worker int)) {
	p.runs.Add(1)
	if threads = min(threads, tasks, len(p.workers)-int(p.spared.Load())); threads <= 1 {
		for task := range tasks {
			job(task, 0)
		}
		return
	}
	p.job = job
	p.left.Store(int32(tasks))
	for id := threads - 1; id >= 0; id-- {
		p.workers[id].share.Store(uint64(id*tasks/threads)<<32 | uint64((id+1)*tasks/threads))
		p.workers[id].wake()
	}
	p.work(0)
	p.workers[0].await(func() bool { return p.left.Load() == 0 })
	if cause := p.panicked.Load(); cause != nil {
		p.panicked.Store(nil)
		panic(*cause)
	}
}

func (p *Pool) serve(id int) {
	w := &p.workers[id]
	for !p.closed.Load() {
		w.await(func() bool { return waiting(w.share.Load()) || p.closed.Load() })
		p.work(id)
	}
}

// work does the worker's own share, then helps with the others'.
func (p *Pool) work(id int) {
	var done int32
	for i := range p.workers {
		from := &p.workers[(id+i)%len(p.workers)]
		for task, ok := from.take(i == 0); ok; task, ok = from.take(i == 0) {
			p.call(task, id)
			done++
		}
	}
	if done > 0 && p.left.Add(-done) == 0 {
		p.workers[0].wake()
	}
}

// call reads p.job only once a task is in hand, which proves that its Run has not returned.
func (p *Pool) call(task, id int) {
	defer func() {
		if cause := recover(); cause != nil {
			p.panicked.Store(new(cause))
		}
	}()
	p.job(task, id)
}

func waiting(share uint64) bool { return uint32(share>>32) < uint32(share) }

func (w *worker) take(front bool) (task int, ok bool) {
	for share := w.share.Load(); waiting(share); share = w.share.Load() {
		if front && w.share.CompareAndSwap(share, share+1<<32) {
			return int(share >> 32), true
		}
		if !front && w.share.CompareAndSwap(share, share-1) {
			return int(uint32(share)) - 1, true
		}
	}
	return 0, false
}

// await returns once ready does. Whoever makes it so calls wake afterwards.
func (w *worker) await(ready func() bool) {
	if ready() {
		return
	}
	for start := time.Now(); !ready(); {
		switch waited := time.Since(start); {
		case waited > sleepAfter:
			w.asleep.Store(true)
			if !ready() || !w.asleep.CompareAndSwap(true, false) {
				<-w.bell
			}
			start = time.Now()
		case waited > yieldAfter:
			_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // cannot fail
		}
	}
}

func (w *worker) wake() {
	if w.asleep.Load() && w.asleep.CompareAndSwap(true, false) {
		w.bell <- struct{}{}
	}
}

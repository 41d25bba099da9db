package http

import (
	"crypto/rand"
	"net/http"
	"sync"
	"time"

	"github.com/pipit/pipit/agent/job"
)

// newID returns a job's id, which is also that of its response.
func newID(prefix string) string { return prefix + "-" + rand.Text() }

// run takes a job to its end. If it streams, send gets its text and thinking.
// The error is nil only for a job that is done.
func (x *exchange) run(r job.Request, send func(job.Event)) (job.Result, error) {
	r.Transient = true
	x.w.Header().Set("X-Request-Id", r.ID)
	x.release() // the Runner counts the job
	var result job.Result
	var err error
	box, ended := &mailbox{filled: make(chan struct{}, 1)}, make(chan struct{})
	go func() {
		defer close(ended)
		result, err = x.Runner.Run(x.r.Context(), r, box.emitter(r.Stream))
		x.held = responseBytes(result)
		x.Memory.Count(x.held)
	}()
	x.relay(box, send, ended)
	return result, outcome(result, err)
}

// responseBytes bounds a result and its JSON, which are held until the client has read them.
func responseBytes(r job.Result) int64 {
	const perByte, perItem, perNumber = 8, 512, 4 // vectors are encoded one at a time
	a := job.Or(r.Answer, job.Answer{})
	text, items, numbers := len(a.Text)+len(a.Thinking), len(a.Segments), 0
	for _, call := range a.ToolCalls {
		text += len(call.Function.Arguments)
	}
	for _, token := range a.Logprobs {
		items += 1 + len(token.Top)
	}
	for _, vector := range r.Embeddings {
		numbers += len(vector)
	}
	return perByte*int64(text) + perItem*int64(items) + perNumber*int64(numbers)
}

func outcome(result job.Result, err error) error {
	switch {
	case err != nil:
		return err
	case result.Status == job.Cancelled:
		return job.ErrCancelled
	case result.Error != nil:
		f := jobFailure(result.Error)
		f.PartialText = job.Or(result.Answer, job.Answer{}).Text
		return f
	}
	return nil
}

// answer is run for a job that gives text.
func (x *exchange) answer(r job.Request, send func(job.Event)) (job.Result, error) {
	result, err := x.run(r, send)
	if err == nil && result.Answer == nil {
		err = invalid("model", "the model %q gives no text; name another", r.Model)
	}
	return result, err
}

// A mailbox holds events for a reader that may be slow, so that the model never
// waits. It is bounded by the answer, whose text the events share.
type mailbox struct {
	filled chan struct{}

	mu     sync.Mutex
	events []job.Event
	loaded bool
}

func (b *mailbox) emitter(stream bool) func(job.Event) {
	if stream {
		return b.put
	}
	return func(job.Event) {}
}

func (b *mailbox) put(e job.Event) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.loaded = b.loaded || e.Kind == job.Loaded
	if e.Text == "" {
		return
	}
	b.events = append(b.events, e)
	select {
	case b.filled <- struct{}{}:
	default:
	}
}

func (b *mailbox) take() (events []job.Event, loaded bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	events, b.events = b.events, nil
	return events, b.loaded
}

// relay writes events until the job has ended. The response begins with the first, so that an
// earlier failure has its own status. While a model works in silence, comments keep proxies waiting.
func (x *exchange) relay(box *mailbox, send func(job.Event), ended <-chan struct{}) {
	beat := time.NewTicker(x.patience / 2)
	defer beat.Stop()
	for last := false; !last; {
		due := false
		select {
		case <-box.filled:
		case <-beat.C:
			due = true
		case <-ended:
			last = true
		}
		events, loaded := box.take()
		for _, e := range events {
			send(e)
		}
		if due && loaded && len(events) == 0 {
			x.frame(": ", []byte("working"))
		}
		if x.status != 0 && !last {
			x.flush()
		}
	}
}

// event writes a server-sent event.
func (x *exchange) event(value any) { x.frame("data: ", job.Encode(value)) }

func (x *exchange) frame(field string, line []byte) {
	if x.status == 0 {
		x.w.Header().Set("Cache-Control", "no-cache")
		x.w.Header().Set("X-Accel-Buffering", "no") // for nginx
		x.begin(http.StatusOK, "text/event-stream")
	}
	x.write([]byte(field + string(line) + "\n\n"))
}

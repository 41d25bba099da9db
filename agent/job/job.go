// Package job defines what is asked of a device and what it answers: requests,
// events, results and errors, and their JSON.
package job

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
)

// A Runner runs jobs. Adapters translate to and from it, and nothing else.
type Runner interface {
	// Run returns when the job has ended. Calls of emit come one at a time,
	// before Run returns, and must not block. With an error, the Result holds
	// whatever was produced until then; see Result.Ended.
	Run(ctx context.Context, r Request, emit func(Event)) (Result, error)
}

// Memory is the budget that an adapter's connections, inputs and replies count against.
type Memory interface {
	// Reserve takes bytes in place of those held, or refuses with QueueFull or InsufficientMemory.
	Reserve(bytes, held int64) error
	// Count adds bytes that are in use already. A negative number gives bytes back.
	Count(bytes int64)
}

// An Event is a step in a job's progress.
type Event struct {
	Kind    Kind
	Text    string   // whole UTF-8 characters, for the kinds Thought and Text
	Segment *Segment // with Text, in a transcript
}

// Kind tells events apart.
type Kind int

// The kinds of event, in the order in which they occur.
const (
	Placed   Kind = iota // it has its place: jobs given to Run from now on come after it
	Accepted             // it is on disk
	Running              // it has started
	Loaded               // its model is in memory
	Thought              // more of the thinking
	Text                 // more of the answer
	Stored               // its result is on disk, and in the outbox
)

// These errors of a Runner are not results: the job's result comes later.
var (
	ErrUnderway = errors.New("a job with this id is already under way")
	ErrStopped  = errors.New("the agent is stopping")
)

// ErrCancelled is the cause of a cancelled job's context.
var ErrCancelled = errors.New("the job was cancelled")

// Encode returns the JSON of one of this package's values, on one line. The
// same value always gives the same bytes.
func Encode(v any) []byte {
	var b bytes.Buffer
	e := json.NewEncoder(&b)
	e.SetEscapeHTML(false)
	if err := e.Encode(v); err != nil {
		panic(err) // only a type or number that JSON lacks
	}
	return bytes.TrimSuffix(b.Bytes(), []byte("\n"))
}

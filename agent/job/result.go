package job

import (
	"context"
	"encoding/json"
	"errors"
)

// Status is how a job ended.
type Status string

// The ways in which a job ends.
const (
	Done      Status = "done"
	Failed    Status = "failed"
	Cancelled Status = "cancelled"
)

// Result is a job's outcome.
type Result struct {
	ID       string `json:"id"`
	Status   Status `json:"status"`
	Accepted *bool  `json:"accepted,omitempty"` // false for a refusal, else absent
	Error    *Error `json:"error,omitempty"`
	*Answer
	*Shape
	Embeddings [][]float32                `json:"embeddings,omitempty"`
	Outputs    map[string]json.RawMessage `json:"outputs,omitempty"` // of an ensemble
	Model      *Model                     `json:"model,omitempty"`
	Timings    *Timings                   `json:"timings,omitempty"`
}

// FinishToolCalls is the FinishReason of an Answer with calls. The others are "stop" and "length".
const FinishToolCalls = "tool_calls"

// Answer is what a generate job produced, in part if it did not finish.
type Answer struct {
	Text         string         `json:"text"`
	FinishReason string         `json:"finish_reason,omitempty"`
	Seed         uint64         `json:"seed"`
	Usage        Usage          `json:"usage"`
	Logprobs     []TokenLogprob `json:"logprobs,omitempty"`
	Thinking     string         `json:"thinking,omitempty"`
	ToolCalls    []ToolCall     `json:"tool_calls,omitempty"`
	Language     string         `json:"language,omitempty"` // of a transcript
	Duration     float64        `json:"duration,omitempty"` // of the recording, in seconds
	Segments     []Segment      `json:"segments,omitempty"`
	Labels       []Label        `json:"labels,omitempty"` // of a classifier, best first
}

// Segment is a stretch of speech, with its times in seconds.
type Segment struct {
	Start float64 `json:"start"`
	End   float64 `json:"end"`
	Text  string  `json:"text"`
}

// Label is a class and its probability.
type Label struct {
	Label string  `json:"label"`
	Score float64 `json:"score"`
}

// Shape is how a model is loaded.
type Shape struct {
	Context      int    `json:"context"`
	MaxBatchSize int    `json:"max_batch_size"`
	KVCache      string `json:"kv_cache"`
	Quantization string `json:"quantization"`
	Drafting     string `json:"drafting"` // the mode
	MemoryBytes  int64  `json:"memory_bytes"`
	Pinned       bool   `json:"pinned,omitempty"`
}

// Model identifies the model that a job used.
type Model struct {
	Name    string `json:"name"`
	Version int    `json:"version"`
	Digest  string `json:"digest"`
}

// Usage counts tokens.
type Usage struct {
	PromptTokens     int `json:"prompt_tokens"`
	CachedTokens     int `json:"cached_tokens"`
	CompletionTokens int `json:"completion_tokens"`
	DraftedTokens    int `json:"drafted_tokens"`          // proposed by a drafter
	AcceptedTokens   int `json:"accepted_tokens"`         // of those, kept
	ForcedTokens     int `json:"forced_tokens,omitempty"` // of the completion, set by its constraint
}

// Timings are a job's phases, in whole milliseconds.
type Timings struct {
	QueueMS  int64 `json:"queue_ms"`
	LoadMS   int64 `json:"load_ms"`
	PromptMS int64 `json:"prompt_ms"`
	GenMS    int64 `json:"gen_ms"`
}

// TokenLogprob is a token's natural log probability, and the likeliest tokens in its place.
type TokenLogprob struct {
	ID      int32          `json:"id"`
	Token   string         `json:"token"`
	Logprob float64        `json:"logprob"`
	Top     []TokenLogprob `json:"top_logprobs,omitempty"`
}

// Ended completes the Result that a Runner returned with err.
func (r Result) Ended(id string, err error) Result {
	r.ID = id
	switch {
	case err == nil:
		r.Status = Done
	case errors.Is(err, ErrCancelled), errors.Is(err, context.Canceled):
		r.Status = Cancelled
	default:
		r.Status, r.Error = Failed, AsError(err)
	}
	return r
}

// Refusal is the result of a job that was not accepted.
func Refusal(id string, err error) Result {
	return Result{ID: id, Status: Failed, Accepted: new(false), Error: AsError(err)}
}

package job

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"time"
)

// Op is what a job does.
type Op string

// The operations.
const (
	Generate   Op = "generate"
	Embed      Op = "embed"
	Transcribe Op = "transcribe"
	Load       Op = "load"
	Unload     Op = "unload"
	Cancel     Op = "cancel"
)

// Request is a job. The tag "ops" lists the operations that take a field;
// without it, all do.
type Request struct {
	ID       string   `json:"id,omitempty"`
	Op       Op       `json:"op,omitempty"`
	Model    string   `json:"model,omitempty" ops:"generate embed transcribe load unload"`
	Priority int32    `json:"priority,omitempty"`
	TimeoutS *float64 `json:"timeout_s,omitempty"`

	Prompt   string    `json:"prompt,omitempty" ops:"generate"`
	Raw      bool      `json:"raw,omitempty" ops:"generate"`
	Messages []Message `json:"messages,omitempty" ops:"generate"`
	Parts    []Part    `json:"parts,omitempty" ops:"generate embed transcribe"`

	ImageTiles *int32 `json:"image_tiles,omitempty" ops:"generate"` // along an image's longer side, at most

	MaxTokens        *int32    `json:"max_tokens,omitempty" ops:"generate"`
	Temperature      float64   `json:"temperature,omitempty" ops:"generate"`
	TopK             int32     `json:"top_k,omitempty" ops:"generate"`
	TopP             *float64  `json:"top_p,omitempty" ops:"generate"`
	MinP             float64   `json:"min_p,omitempty" ops:"generate"`
	RepeatPenalty    *float64  `json:"repeat_penalty,omitempty" ops:"generate"`
	PresencePenalty  float64   `json:"presence_penalty,omitempty" ops:"generate"`
	FrequencyPenalty float64   `json:"frequency_penalty,omitempty" ops:"generate"`
	Seed             *uint64   `json:"seed,omitempty" ops:"generate"`
	Stop             Texts     `json:"stop,omitempty" ops:"generate"`
	IgnoreEOS        bool      `json:"ignore_eos,omitempty" ops:"generate"`
	Logprobs         *Logprobs `json:"logprobs,omitempty" ops:"generate"`
	Stream           bool      `json:"stream,omitempty" ops:"generate transcribe"`
	Think            bool      `json:"think,omitempty" ops:"generate"`
	Draft            *bool     `json:"draft,omitempty" ops:"generate"`

	Constraint        *Constraint `json:"constraint,omitempty" ops:"generate"`
	Tools             []Tool      `json:"tools,omitempty" ops:"generate"`
	ToolChoice        *ToolChoice `json:"tool_choice,omitempty" ops:"generate"`
	ParallelToolCalls *bool       `json:"parallel_tool_calls,omitempty" ops:"generate"`

	Input    Texts                      `json:"input,omitempty" ops:"embed"`
	Truncate bool                       `json:"truncate,omitempty" ops:"embed"`
	Language string                     `json:"language,omitempty" ops:"transcribe"`
	Inputs   map[string]json.RawMessage `json:"inputs,omitempty" ops:"generate"` // of an ensemble

	LoadOptions

	Target string `json:"target,omitempty" ops:"cancel"`

	// The adapter that took the job sets these; a sender cannot.

	Pool string `json:"-"` // the pool that it was sent to, under whose topics it is answered
	// Transient is for a job whose sender waits on a connection of its own. It takes its turn
	// in the queue, but is not journaled, replayed or published, and its id is not remembered.
	Transient bool `json:"-"`
	// Versions are those of the models that an ensemble names without one. The journal keeps them.
	Versions map[string]int `json:"pinned_versions,omitempty" sent:"never"`
}

// Texts is a list of texts. In JSON, one may stand for a list of one.
type Texts []string

// UnmarshalJSON implements json.Unmarshaler.
func (s *Texts) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		*s = Texts{""}
		return json.Unmarshal(data, &(*s)[0])
	}
	return json.Unmarshal(data, (*[]string)(s))
}

// Logprobs is the number of alternatives reported beside each token. In JSON,
// true stands for none, and false for no report.
type Logprobs int32

// Timeout returns how long the job may run, or 0 for no limit.
func (r Request) Timeout() time.Duration {
	return time.Duration(Or(r.TimeoutS, 0) * float64(time.Second))
}

// Seeded gives a generate job a seed if it has none. The seed follows from the
// id, so that a job is the same job whoever fills it in, and however often.
func (r Request) Seeded() Request {
	if r.Op == Generate && r.Seed == nil {
		sum := sha256.Sum256([]byte(r.ID))
		r.Seed = new(binary.BigEndian.Uint64(sum[:]) >> 11) // JSON readers keep 53 bits
	}
	return r
}

// Or returns an optional field's value, or fallback if it was not given.
func Or[T any](field *T, fallback T) T {
	if field == nil {
		return fallback
	}
	return *field
}

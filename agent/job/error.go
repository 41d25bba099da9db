package job

import (
	"errors"
	"fmt"
)

// Code is the stable name of a kind of failure. An Error matches its code in errors.Is.
type Code string

func (c Code) Error() string { return string(c) }

// The codes. docs/jobs.md says when each occurs.
const (
	InvalidJob            Code = "invalid_job"
	InvalidPart           Code = "invalid_part"
	TooLarge              Code = "too_large"
	RetainedJob           Code = "retained_job"
	UnsupportedConstraint Code = "unsupported_constraint"
	UnsupportedFeature    Code = "unsupported_feature"
	IDConflict            Code = "id_conflict"
	QueueFull             Code = "queue_full"
	StorageFailed         Code = "storage_failed"
	UnknownJob            Code = "unknown_job"
	UnknownModel          Code = "unknown_model"
	InvalidEnsemble       Code = "invalid_ensemble"
	InvalidModel          Code = "invalid_model"
	ModelInUse            Code = "model_in_use"
	ContextExceeded       Code = "context_exceeded"
	ChatTemplate          Code = "chat_template"
	ConstraintUnmet       Code = "constraint_unmet"
	Timeout               Code = "timeout"
	Crashed               Code = "crashed"
	Internal              Code = "internal"
)

// The codes of a load, in order of precedence. docs/memory.md says when each occurs.
const (
	ZeroCachedShards            Code = "zero_cached_shards"
	InvalidInvocationLimits     Code = "invalid_invocation_limits"
	ReplicatedParallelTopology  Code = "replicated_parallel_topology"
	ConflictingCompletionPolicy Code = "conflicting_completion_policy"
	OrphanedModelCompletion     Code = "orphaned_model_completion"
	ZeroEmbeddedDraftCapacity   Code = "zero_embedded_draft_capacity"
	UnsupportedDraftingPlan     Code = "unsupported_drafting_plan"
	Completion                  Code = "completion"
	Quantization                Code = "quantization"
	InsufficientMemory          Code = "insufficient_memory"
)

// Error is a failure as users see it. Its message says what to change.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`

	RequiredBytes  int64 `json:"required_bytes,omitempty"`
	AvailableBytes int64 `json:"available_bytes,omitempty"`
	PromptTokens   int   `json:"prompt_tokens,omitempty"`
	Context        int   `json:"context,omitempty"`
	LimitBytes     int   `json:"limit_bytes,omitempty"`

	MaxBatchSize      *int      `json:"max_batch_size,omitempty"`
	MaxSequenceLength *int      `json:"max_sequence_length,omitempty"`
	Need              *Need     `json:"need,omitempty"`
	WouldFit          *Remedies `json:"would_fit,omitempty"`
}

func (e *Error) Error() string { return e.Message + " (" + string(e.Code) + ")" }

// Is reports whether target is e's code.
func (e *Error) Is(target error) bool { return target == e.Code }

// Errorf returns an Error without figures.
func Errorf(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// AsError returns the Error in err's chain, or else err under the code Internal.
func AsError(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	return &Error{Code: Internal, Message: err.Error()}
}

func invalid(format string, args ...any) error { return Errorf(InvalidJob, format, args...) }

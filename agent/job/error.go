package job

import (
	"errors"
	"fmt"
)

// Code is the stable name of a kind of failure.
type Code string

// The codes. docs/jobs.md says when each occurs.
const (
	InvalidJob              Code = "invalid_job"
	InvalidPart             Code = "invalid_part"
	TooLarge                Code = "too_large"
	RetainedJob             Code = "retained_job"
	UnsupportedConstraint   Code = "unsupported_constraint"
	UnsupportedDraftingPlan Code = "unsupported_drafting_plan"
	UnsupportedFeature      Code = "unsupported_feature"
	Quantization            Code = "quantization"
	IDConflict              Code = "id_conflict"
	QueueFull               Code = "queue_full"
	StorageFailed           Code = "storage_failed"
	UnknownJob              Code = "unknown_job"
	UnknownModel            Code = "unknown_model"
	InvalidModel            Code = "invalid_model"
	ModelInUse              Code = "model_in_use"
	InsufficientMemory      Code = "insufficient_memory"
	ContextExceeded         Code = "context_exceeded"
	ChatTemplate            Code = "chat_template"
	Timeout                 Code = "timeout"
	Crashed                 Code = "crashed"
	Internal                Code = "internal"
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
}

func (e *Error) Error() string { return e.Message + " (" + string(e.Code) + ")" }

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

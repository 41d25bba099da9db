package http

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/pipit/pipit/agent/job"
)

// statusGone is counted for a client that left before its answer.
const statusGone = 499

// A failure is an error in OpenAI's shape.
type failure struct {
	status      int
	Message     string  `json:"message"`
	Type        string  `json:"type"`
	Param       *string `json:"param"`
	Code        string  `json:"code"`
	PartialText string  `json:"partial_text,omitempty"`
}

func (f *failure) Error() string { return f.Message }

func (f *failure) body() any { return map[string]*failure{"error": f} }

func refuse(status int, code, format string, args ...any) *failure {
	f := &failure{status: status, Code: code, Message: fmt.Sprintf(format, args...), Type: "invalid_request_error"}
	switch {
	case status == http.StatusTooManyRequests:
		f.Type = "rate_limit_error"
	case status >= http.StatusInternalServerError:
		f.Type = "server_error"
	}
	return f
}

// invalid refuses a malformed request. The field at fault may be empty.
func invalid(field, format string, args ...any) *failure {
	f := refuse(http.StatusBadRequest, string(job.InvalidJob), format, args...)
	if field != "" {
		f.Param = new(fmt.Sprintf("%.100s", field))
	}
	return f
}

// unsupported refuses what is valid for OpenAI, and would change the answer.
func unsupported(field, remedy string) *failure {
	f := invalid(field, "%q is not supported as given; %s", field, remedy)
	f.Code = string(job.UnsupportedFeature)
	return f
}

// statuses lists the codes that are not a plain fault in the request.
var statuses = map[job.Code]int{
	job.UnknownModel:       http.StatusNotFound,
	job.TooLarge:           http.StatusRequestEntityTooLarge,
	job.QueueFull:          http.StatusTooManyRequests,
	job.InsufficientMemory: http.StatusServiceUnavailable,
	job.StorageFailed:      http.StatusServiceUnavailable,
	job.Timeout:            http.StatusGatewayTimeout,
	job.InvalidModel:       http.StatusInternalServerError,
	job.Crashed:            http.StatusInternalServerError,
	job.Internal:           http.StatusInternalServerError,
}

// theirCodes are those of OpenAI's that programs look for.
var theirCodes = map[job.Code]string{job.UnknownModel: "model_not_found", job.ContextExceeded: "context_length_exceeded"}

func jobFailure(e *job.Error) *failure {
	return refuse(cmp.Or(statuses[e.Code], http.StatusBadRequest), cmp.Or(theirCodes[e.Code], string(e.Code)), "%s", e.Message)
}

func (x *exchange) explain(err error) *failure {
	f, ok := errors.AsType[*failure](err)
	switch {
	case ok:
	case errors.Is(err, job.ErrStopped):
		f = refuse(http.StatusServiceUnavailable, "stopping", "the agent is stopping; send the request again once it is back")
	case x.r.Context().Err() != nil:
		f = refuse(statusGone, "cancelled", "the connection was closed")
	case errors.Is(err, job.ErrCancelled), errors.Is(err, context.Canceled):
		f = refuse(http.StatusConflict, "cancelled", "the job was cancelled by another")
	default:
		f = jobFailure(job.AsError(err))
	}
	if f.status == http.StatusInternalServerError {
		x.Log.Error("an HTTP request failed", "path", x.r.Pattern, "error", f.Message)
	}
	return f
}

// advise says whether to try again. Left alone, OpenAI's clients would twice
// repeat a job that timed out or was cancelled.
func (f *failure) advise(h http.Header) {
	if f.status == http.StatusTooManyRequests || f.status == http.StatusServiceUnavailable {
		h.Set("Retry-After", "1")
	} else {
		h.Set("X-Should-Retry", "false")
	}
}

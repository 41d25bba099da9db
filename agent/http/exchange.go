package http

import (
	"cmp"
	"errors"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/pipit/pipit/agent/job"
)

const (
	leastRate  = 16 << 10 // bytes a second that a client must send or read, once patience has run out
	writeBytes = 64 << 10 // written under one deadline
	jsonType   = "application/json"
)

// An exchange is one request and its response.
type exchange struct {
	*server
	w       http.ResponseWriter
	r       *http.Request
	control *http.ResponseController

	held   int64 // bytes counted in Memory
	read   bool  // the body, to its end
	status int   // once sent
	broken error // the first failed write
}

// hold makes bytes the request's whole share of the budget, if there is room.
func (x *exchange) hold(bytes int64) error {
	err := x.Memory.Reserve(bytes, x.held)
	if err == nil {
		x.held = bytes
	}
	if errors.Is(err, job.InsufficientMemory) {
		return job.Errorf(job.TooLarge, "the request is too large for this device's memory: %s", job.AsError(err).Message)
	}
	return err
}

func (x *exchange) release() {
	x.Memory.Count(-x.held)
	x.held = 0
}

// body reads the whole body, after which net/http notices a disconnect. It first holds memory
// for all the copies to come, or uploads could fill the budget and leave none the room to go on.
func (x *exchange) body(copies int64) (body []byte, err error) {
	if x.r.ContentLength > job.MaxBytes {
		return nil, overLimit()
	}
	for began := time.Now(); !x.read; {
		if body, err = x.grown(body, copies); err != nil {
			return nil, err
		}
		_ = x.control.SetReadDeadline(began.Add(x.patience + time.Duration(len(body))*time.Second/leastRate))
		n, err := x.r.Body.Read(body[len(body):cap(body)])
		body, x.read = body[:len(body)+n], errors.Is(err, io.EOF)
		switch {
		case len(body) > job.MaxBytes:
			return nil, overLimit()
		case errors.Is(err, os.ErrDeadlineExceeded):
			return nil, refuse(http.StatusRequestTimeout, "slow_request", "the body arrived too slowly; send at least %d bytes a second", leastRate)
		case err != nil && !x.read:
			return nil, invalid("", "the body could not be read: %v", err)
		}
	}
	_ = x.control.SetReadDeadline(time.Time{})
	return body, nil
}

// grown returns body with room for more. A stated length is allocated once.
func (x *exchange) grown(body []byte, copies int64) ([]byte, error) {
	if len(body) < cap(body) {
		return body, nil
	}
	size := min(max(int(x.r.ContentLength), 2*len(body), 1<<10), job.MaxBytes) + 1
	if err := x.hold(copies * int64(size)); err != nil {
		return nil, err
	}
	return append(make([]byte, 0, size), body...), nil
}

func overLimit() error {
	return job.Errorf(job.TooLarge, "the body is over the limit of %d bytes; send less", job.MaxBytes)
}

func (x *exchange) begin(status int, contentType string) {
	x.status = status
	x.w.Header().Set("Content-Type", contentType)
	x.w.WriteHeader(status)
}

// write does nothing after a failure, which also ends the request's context.
func (x *exchange) write(data []byte) {
	for piece := range slices.Chunk(data, writeBytes) {
		if x.broken == nil {
			_ = x.control.SetWriteDeadline(time.Now().Add(x.patience))
			_, x.broken = x.w.Write(piece)
		}
	}
}

func (x *exchange) flush() { x.broken = cmp.Or(x.broken, x.control.Flush()) }

func (x *exchange) reply(status int, contentType string, body []byte) {
	x.w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	x.begin(status, contentType)
	x.write(body)
}

// replyJSON returns nil, so that a handler can end with it.
func (x *exchange) replyJSON(value any) error {
	x.reply(http.StatusOK, jsonType, job.Encode(value))
	return nil
}

// fail answers with an error: as the response, or as an event if a stream has begun.
func (x *exchange) fail(err error) {
	f := x.explain(err)
	if x.status != 0 {
		x.event(f.body())
		return
	}
	f.advise(x.w.Header())
	if !x.read && x.r.ContentLength != 0 {
		x.w.Header().Set("Connection", "close")
		_ = x.control.EnableFullDuplex()
		defer x.linger()
	}
	x.reply(f.status, jsonType, job.Encode(f.body()))
}

// linger discards a refused body for a moment. Many clients read no response until they have sent it all.
func (x *exchange) linger() {
	x.flush()
	_ = x.control.SetReadDeadline(time.Now().Add(x.patience / 10))
	_, _ = io.Copy(io.Discard, x.r.Body)
}

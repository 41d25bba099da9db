package mqtt

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/pipit/pipit/agent/broker"
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/hal"
)

const (
	spoolAbove  = 1 << 20 // bytes of a job that travels in memory
	spoolBytes  = 256 << 20
	spoolSpare  = 16 << 20 // of the disk, left for the journal
	spoolExpiry = 5 * time.Minute
	spoolPrefix = "spool-"
	// A large job takes so many times its size while it is read, parsed and journaled.
	intakeCopies = 5
)

var spoolName = regexp.MustCompile(`^` + spoolPrefix + `[A-Z2-7]{26,64}$`)

// A Spool keeps large jobs in files while they are in transit, and sends a ticket
// in their place. The broker and the client library would each hold several
// copies, before anyone could ask whether there is memory for one.
type Spool struct {
	dir     string
	reserve func(bytes int64) (release func(), err error)
	mu      sync.Mutex // held from finding room for a file to claiming it
}

// A ticket stands for a large job. Anyone can publish one, so nothing in it is trusted.
type ticket struct {
	Bytes int    `json:"spooled_bytes"`
	ID    string `json:"id"`
	File  string `json:"file,omitempty"` // empty if the job was not kept
	Busy  bool   `json:"busy,omitempty"` // because of other jobs
}

var (
	ticketStart = []byte(`{"spooled_bytes":`)
	errBusy     = errors.New("the spool is full")
	errNotKept  = errors.New("the job is too large, or too large for the disk")
	errHandled  = errors.New("a ticket came again after its job was dealt with")
)

// NewSpool keeps files in dir. reserve counts memory, or refuses it with a *job.Error.
// Files from before a restart stay a while, since the broker may still hold their tickets.
func NewSpool(dir string, reserve func(bytes int64) (release func(), err error)) *Spool {
	s := &Spool{dir: dir, reserve: reserve}
	for _, f := range s.files() {
		s.expire(f.Name())
	}
	return s
}

// Inbox returns what a device's Adapter reads, for an embedded broker to pace.
func (s *Spool) Inbox(t Topics) broker.Inbox {
	return broker.Inbox{Topic: t.jobs(), MaxPayload: spoolAbove, Divert: s.divert, Reserve: s.reserve}
}

// divert is a broker.Divert. Of what is not a job, it keeps the start.
func (s *Spool) divert(topic string, payload io.Reader, size int) []byte {
	if !strings.HasSuffix(topic, "/"+jobsLeaf) {
		start, _ := io.ReadAll(io.LimitReader(payload, safeBytes))
		return start
	}
	var finder idFinder
	payload = io.TeeReader(payload, &finder)
	name, err := s.write(payload, size)
	_, _ = io.Copy(io.Discard, payload) // a refusal needs the id, which may come last
	return job.Encode(ticket{Bytes: size, ID: string(finder.id), File: name, Busy: errors.Is(err, errBusy)})
}

func (s *Spool) write(payload io.Reader, size int) (name string, err error) {
	f, err := s.create(size)
	if err != nil {
		return "", err
	}
	_, err = io.CopyN(f, payload, int64(size))
	if name, err = filepath.Base(f.Name()), errors.Join(err, f.Close()); err != nil {
		s.remove(name)
		return "", err
	}
	s.expire(name)
	return name, nil
}

// create gives the file its size at once, so that others count it in full.
func (s *Spool) create(size int) (*os.File, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	held := int64(size)
	for _, f := range s.files() {
		held += f.Size()
	}
	switch disk, err := hal.ReadDisk(s.dir); {
	case size > job.MaxBytes || err != nil || disk.Free < int64(size)+spoolSpare:
		return nil, errNotKept
	case held > spoolBytes:
		return nil, errBusy
	}
	f, err := os.OpenFile(filepath.Join(s.dir, spoolPrefix+rand.Text()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o660)
	if err == nil {
		_ = f.Truncate(int64(size)) // a failure recurs in the writing
	}
	return f, err
}

func (s *Spool) files() (files []fs.FileInfo) {
	entries, _ := os.ReadDir(s.dir) // a failure recurs in create
	for _, e := range entries {
		if info, err := e.Info(); err == nil && spoolName.MatchString(e.Name()) {
			files = append(files, info)
		}
	}
	return files
}

// expire removes a file whose ticket the broker has lost.
func (s *Spool) expire(name string) { time.AfterFunc(spoolExpiry, func() { s.remove(name) }) }

func (s *Spool) remove(name string) {
	if spoolName.MatchString(name) {
		_ = os.Remove(filepath.Join(s.dir, name))
	}
}

func readTicket(payload []byte) (t ticket, ok bool) {
	ok = bytes.HasPrefix(payload, ticketStart) && json.Unmarshal(payload, &t) == nil
	return t, ok
}

// id returns the job's id, if that is usable.
func (t ticket) id() string {
	r, _ := job.Parse(job.Encode(map[string]string{"id": t.ID}))
	return r.ID
}

// redeem reads a ticket's job, if there is memory for it. That is counted until release is called.
func (s *Spool) redeem(t ticket) (payload []byte, release func(), err error) {
	if !spoolName.MatchString(t.File) {
		return nil, nil, t.refusal()
	}
	path := filepath.Join(s.dir, t.File)
	info, err := os.Stat(path)
	if err != nil {
		return nil, nil, errHandled
	}
	if release, err = s.reserve(intakeCopies * info.Size()); err != nil {
		return nil, nil, err
	}
	if payload, err = os.ReadFile(path); err != nil {
		release()
		return nil, nil, job.Errorf(job.StorageFailed, "the job could not be read back: %v; check the data folder's disk, then send it again", err)
	}
	return payload, release, nil
}

// settler keeps a ticket's file for as long as the broker keeps the ticket.
func (s *Spool) settler(t ticket, settle settler) settler {
	return func(taken bool) {
		if taken {
			s.remove(t.File)
		}
		settle(taken)
	}
}

func (t ticket) refusal() error {
	switch {
	case t.Bytes > job.MaxBytes:
		err := job.Errorf(job.TooLarge, "the job takes %d bytes, over the limit of %d; send less", t.Bytes, job.MaxBytes)
		err.LimitBytes = job.MaxBytes
		return err
	case t.Busy:
		return job.Errorf(job.QueueFull, "%d bytes of large jobs are in transit already; send this one again later", spoolBytes)
	}
	return job.Errorf(job.StorageFailed, "the data folder's disk has no room for a job of %d bytes; free some, then send it again", t.Bytes)
}

package checkpoint

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
)

// DefaultOpenFiles bounds the descriptors that Open's checkpoint holds, however many shards it has.
const DefaultOpenFiles = 4

// fileSet opens a checkpoint's files as they are read, closing the least recently used idle one.
type fileSet struct {
	mu              sync.Mutex
	idle            sync.Cond // signalled when a file loses its last reader
	open            []*file   // least recently used first
	limit           int       // of open
	holds           int       // put off the closing
	closing, closed bool
}

// file is one member of a fileSet, whose mutex guards handle and readers.
type file struct {
	set     *fileSet
	path    string
	info    os.FileInfo
	handle  *os.File
	readers int
}

func newFileSet(limit int) *fileSet {
	s := &fileSet{limit: limit}
	s.idle.L = &s.mu
	return s
}

func (s *fileSet) add(path string) (*file, error) {
	info, err := statRegular(path)
	if err != nil {
		return nil, err
	}
	return &file{set: s, path: path, info: info}, nil
}

// statRegular refuses pipes and devices, which would block or never end.
func statRegular(path string) (os.FileInfo, error) {
	info, err := os.Stat(path)
	if err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	return info, err
}

func (s *fileSet) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closing, s.closed = true, s.holds == 0
	for s.closed && len(s.open) > 0 {
		s.evictOrWait()
	}
}

func (s *fileSet) hold() (release func()) {
	s.addHolds(1)
	return sync.OnceFunc(func() {
		if s.addHolds(-1) {
			s.close()
		}
	})
}

func (s *fileSet) addHolds(n int) (closing bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.holds += n
	return s.closing
}

func (s *fileSet) evictOrWait() {
	i := slices.IndexFunc(s.open, func(f *file) bool { return f.readers == 0 })
	if i < 0 {
		s.idle.Wait()
		return
	}
	_ = s.open[i].handle.Close() // nothing was written, so nothing can be lost
	s.open[i].handle = nil
	s.open = slices.Delete(s.open, i, i+1)
}

func (f *file) size() int64 { return f.info.Size() }

// ReadAt reads a range that the caller has checked against size.
func (f *file) ReadAt(p []byte, off int64) (int, error) {
	if err := f.acquire(); err != nil {
		return 0, err
	}
	defer f.release()
	n, err := f.handle.ReadAt(p, off)
	if errors.Is(err, io.EOF) {
		err = fmt.Errorf("%s was truncated while in use: %w", f.path, io.ErrUnexpectedEOF)
	}
	return n, err
}

func (f *file) acquire() error {
	s := f.set
	s.mu.Lock()
	defer s.mu.Unlock()
	for !s.closed && f.handle == nil && len(s.open) == s.limit {
		s.evictOrWait()
	}
	if s.closed {
		return os.ErrClosed
	}
	if err := f.ensureOpen(); err != nil {
		return err
	}
	s.open = append(slices.DeleteFunc(s.open, func(other *file) bool { return other == f }), f)
	f.readers++
	return nil
}

func (f *file) release() {
	f.set.mu.Lock()
	defer f.set.mu.Unlock()
	if f.readers--; f.readers == 0 {
		f.set.idle.Broadcast()
	}
}

// ensureOpen makes sure that a reopened path is still the file whose header was read.
func (f *file) ensureOpen() error {
	if f.handle != nil {
		return nil
	}
	info, err := os.Stat(f.path)
	if err != nil {
		return err
	}
	if !os.SameFile(info, f.info) || info.Size() != f.size() {
		return fmt.Errorf("%s changed while in use", f.path)
	}
	f.handle, err = os.Open(f.path)
	return err
}

package store

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/dustin/go-humanize"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/pipit/pipit/hal"
)

// ErrDiskFull means that the data folder's disk has too little room.
var ErrDiskFull = errors.New("not enough disk space")

const (
	// spareBytes stay free after an add: on a full disk SQLite cannot even delete.
	spareBytes = 16 << 20
	makeRoom   = "free some space, remove a model or use another data folder"
)

// checkSpace refuses a write that would leave the database no room.
func (s *Store) checkSpace(size int64) error {
	disk, err := hal.ReadDisk(s.dir)
	if err != nil {
		return err
	}
	if size > disk.Free-spareBytes {
		return fmt.Errorf("%w in %s: %s is needed and %s is free; %s", ErrDiskFull, s.dir,
			humanize.IBytes(uint64(size)+spareBytes), humanize.IBytes(uint64(disk.Free)), makeRoom)
	}
	return nil
}

// explainFull marks a write that failed for want of space as ErrDiskFull.
func (s *Store) explainFull(err error) error {
	var dbErr *sqlite.Error
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) ||
		errors.As(err, &dbErr) && dbErr.Code() == sqlite3.SQLITE_FULL {
		return fmt.Errorf("%w in %s (%w); %s", ErrDiskFull, s.dir, err, makeRoom)
	}
	return err
}

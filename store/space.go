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

// spareBytes stay free after an add: on a full disk SQLite cannot even delete.
const spareBytes = 16 << 20

// checkSpace refuses a write that would leave the database no room.
func (s *Store) checkSpace(size int64) error {
	disk, err := hal.ReadDisk(s.dir)
	if err != nil {
		return err
	}
	if size > disk.Free-spareBytes {
		return fmt.Errorf("%w in %s: %s is needed and %s is free; remove a model or free some space",
			ErrDiskFull, s.dir, humanize.IBytes(uint64(size)+spareBytes), humanize.IBytes(uint64(disk.Free)))
	}
	return nil
}

// explainFull marks a write that failed for want of space as ErrDiskFull.
func explainFull(dir string, err error) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || databaseFull(err) {
		return fmt.Errorf("%w in %s (%w); free some space or use another data folder", ErrDiskFull, dir, err)
	}
	return err
}

// databaseFull includes the failure to grow the -shm file, which is how a full
// disk shows when the database is opened.
func databaseFull(err error) bool {
	dbErr, ok := errors.AsType[*sqlite.Error](err)
	return ok && (dbErr.Code() == sqlite3.SQLITE_FULL || dbErr.Code() == sqlite3.SQLITE_IOERR_SHMSIZE)
}

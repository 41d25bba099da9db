package store

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/pipit/pipit/hal"
)

const (
	ballastFile  = "ballast"
	ballastBytes = 4 << 20 // room for finishing jobs on a full disk
	leastFree    = 2 << 20 // with less, a disk counts as full
)

type statement struct {
	query string
	args  []any
}

// A journalWrite is made whole or not at all.
type journalWrite struct {
	statements []statement
	refusable  bool // it gets none of the ballast's room
	done       chan error
}

func (j *Journal) exec(query string, args ...any) <-chan error {
	return j.submit(journalWrite{statements: []statement{{query, args}}, done: make(chan error, 1)})
}

func (j *Journal) submit(w journalWrite) <-chan error {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.pending = append(j.pending, w)
	if !j.writing {
		j.writing = true
		go j.drain()
	}
	return w.done
}

func (j *Journal) drain() {
	for batch := j.takePending(); len(batch) > 0; batch = j.takePending() {
		err := j.commit(batch)
		if databaseFull(err) {
			if batch = refuse(batch, err); len(batch) > 0 {
				j.makeRoom()
				err = j.commit(batch)
			}
		}
		for _, w := range batch {
			w.done <- err
		}
	}
}

// refuse fails the refusable writes, and returns the others.
func refuse(batch []journalWrite, err error) []journalWrite {
	return slices.DeleteFunc(batch, func(w journalWrite) bool {
		if w.refusable {
			w.done <- err
		}
		return w.refusable
	})
}

// makeRoom does what it can. After a checkpoint, the log is written from its start again.
func (j *Journal) makeRoom() {
	_ = os.Remove(filepath.Join(j.dir, ballastFile))
	_, _ = j.db.Exec(`PRAGMA wal_checkpoint(PASSIVE)`)
}

func (j *Journal) takePending() []journalWrite {
	j.mu.Lock()
	defer j.mu.Unlock()
	batch := j.pending
	j.pending, j.writing = nil, len(batch) > 0
	return batch
}

func (j *Journal) commit(batch []journalWrite) error {
	tx, err := j.db.Begin()
	if err != nil {
		return err
	}
	for _, w := range batch {
		for _, s := range w.statements {
			if _, err := tx.Exec(s.query, s.args...); err != nil {
				_ = tx.Rollback() // SQLite may have done so itself
				return err
			}
		}
	}
	return tx.Commit()
}

// checkRoom wants room for a request, in the log and in the database, and for
// the ballast. On a full disk even a DELETE fails, so without that the jobs
// already accepted could not finish.
func (j *Journal) checkRoom(size int) error {
	if j.dir == "" {
		return nil
	}
	ballast, need := filepath.Join(j.dir, ballastFile), leastFree+2*int64(size)
	info, err := os.Stat(ballast)
	laid := err == nil && info.Size() == ballastBytes
	if !laid {
		need += ballastBytes
	}
	disk, err := hal.ReadDisk(j.dir)
	switch {
	case err != nil:
		return err
	case disk.Free < need:
		return fmt.Errorf("%w: %d bytes are needed and %d are free", ErrDiskFull, need, disk.Free)
	case !laid:
		return writeBallast(ballast)
	}
	return nil
}

// writeBallast writes random bytes, which a file system cannot compress away.
func writeBallast(path string) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = io.CopyN(f, rand.Reader, ballastBytes)
	return errors.Join(err, f.Close())
}

// ReleaseReserve gives up the journal's reserve if the data folder's disk is
// full, so that an agent can open the folder and finish its jobs.
func ReleaseReserve(dir string) {
	if disk, err := hal.ReadDisk(dir); err == nil && disk.Free < leastFree {
		_ = os.Remove(filepath.Join(dir, ballastFile))
	}
}

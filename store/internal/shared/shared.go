// Package shared handles files that several processes and users have in
// common: it makes them group-writable whatever the umask, locks them, and
// puts them in place durably.
package shared

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

const (
	fileMode = 0o660
	// Setgid gives new files the folder's group, not their creator's.
	dirMode  = 0o770 | fs.ModeSetgid
	lockPoll = 5 * time.Millisecond
)

// Mkdir makes a folder for the group. One that exists is left as it is.
func Mkdir(dir string) error {
	err := os.Mkdir(dir, dirMode)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	_ = os.Chmod(dir, dirMode) // FAT has no modes, and refuses
	return syncDir(filepath.Dir(dir))
}

// Create makes a new file for the group, open for reading and writing.
// The error is fs.ErrExist if there is one already.
func Create(path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, fileMode)
	if err != nil {
		return nil, err
	}
	_ = f.Chmod(fileMode) // FAT has no modes, and refuses
	return f, nil
}

// Rename moves a file that has been synced, then syncs its new folder: until
// then a power cut could undo the move.
func Rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return syncDir(filepath.Dir(to))
}

func syncDir(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// TryLock takes f's exclusive lock unless another open file holds it. The lock
// ends when f is closed or the process dies, so it is never stale.
func TryLock(f *os.File) (bool, error) {
	err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return false, nil
	}
	if err != nil {
		return false, &fs.PathError{Op: "lock", Path: f.Name(), Err: err}
	}
	return true, nil
}

// Lock waits for the exclusive lock on a folder. Its holder may remove the
// folder, and those who were waiting then get fs.ErrNotExist.
func Lock(ctx context.Context, dir string) (unlock func(), err error) {
	for {
		f, err := os.Open(dir)
		if err != nil {
			return nil, err
		}
		unlock = func() { _ = f.Close() }
		locked, err := TryLock(f)
		if locked && isAt(f, dir) {
			return unlock, nil
		}
		unlock()
		if err != nil {
			return nil, err
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(lockPoll):
		}
	}
}

// isAt reports whether path still names f.
func isAt(f *os.File, path string) bool {
	opened, err := f.Stat()
	if err != nil {
		return false
	}
	named, err := os.Stat(path)
	return err == nil && os.SameFile(opened, named)
}

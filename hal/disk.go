package hal

import (
	"io/fs"
	"syscall"
)

// Disk is the size of a file system, in bytes.
type Disk struct {
	Total int64 `json:"total"`
	Free  int64 `json:"free"` // without the blocks reserved for root
}

// ReadDisk measures the file system that holds path.
func ReadDisk(path string) (Disk, error) {
	var s syscall.Statfs_t
	if err := syscall.Statfs(path, &s); err != nil {
		return Disk{}, &fs.PathError{Op: "statfs", Path: path, Err: err}
	}
	// Block counts are in units of Frsize. Bsize is only the preferred transfer
	// size, and is far larger on some network and virtual file systems.
	unit := uint64(s.Frsize)
	return Disk{Total: int64(s.Blocks * unit), Free: int64(s.Bavail * unit)}, nil
}

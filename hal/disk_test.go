package hal

import (
	"errors"
	"io/fs"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/pipit/pipit/hal/testenv"
)

func TestDiskAgreesWithDF(t *testing.T) {
	dir := t.TempDir()
	out, err := exec.Command(testenv.Program(t, "df"), "-Pk", dir).Output()
	if err != nil {
		t.Fatal(err)
	}
	_, row, _ := strings.Cut(string(out), "\n")
	disk, err := ReadDisk(dir)
	if err != nil || strconv.FormatInt(disk.Total/1024, 10) != strings.Fields(row)[1] || disk.Free <= 0 || disk.Free > disk.Total {
		t.Errorf("got %+v, %v; df says %s", disk, err, row)
	}
	if _, err := ReadDisk(filepath.Join(dir, "absent")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing path gave %v", err)
	}
}

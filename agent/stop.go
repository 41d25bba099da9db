package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"

	"github.com/pipit/pipit/agent/queue"
)

// runFile exists while an agent runs, and Go's runtime writes a fault into it.
// So the next agent finds it absent, written or empty.
const (
	runFile   = "agent.run"
	faultFile = "last-fault.txt"
)

// A stopKind is how an agent ended.
type stopKind int

const (
	cleanStop       stopKind = iota // also before the first agent
	faultStop                       // a panic, a fatal error or a fatal signal, which the runtime recorded
	unexplainedStop                 // a power cut or SIGKILL
)

// reviewLastStop sets s.lastStop, and holds it against the jobs that were running.
func (s *service) reviewLastStop() error {
	run, fault := filepath.Join(s.Data, runFile), filepath.Join(s.Data, faultFile)
	switch info, err := os.Stat(run); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case info.Size() > 0:
		s.lastStop = faultStop
		s.Log.Error("the last agent stopped with a fault", "details", fault)
	default:
		s.lastStop = unexplainedStop
		s.Log.Warn("the last agent was killed or lost power")
	}
	if err := queue.Blame(s.journal, s.lastStop == faultStop); err != nil {
		s.Log.Error("cannot record that in the job journal", "error", err)
	}
	if s.lastStop == faultStop {
		return os.Rename(run, fault)
	}
	return nil
}

// recordFaults makes the run file, and syncs its folder so that it outlasts a power cut.
func recordFaults(data string) error {
	path := filepath.Join(data, runFile)
	_ = os.Remove(path) // one left by another user could not be written
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_SYNC, 0o640)
	if err == nil {
		err = errors.Join(debug.SetCrashOutput(f, debug.CrashOptions{}), f.Close(), syncFolder(data))
	}
	if err != nil {
		return fmt.Errorf("record the agent's start: %w", err)
	}
	return nil
}

// recordCleanStop does what it can: at worst, the stop counts as unexplained.
func recordCleanStop(data string) {
	_ = os.Remove(filepath.Join(data, runFile))
	_ = syncFolder(data)
}

func syncFolder(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

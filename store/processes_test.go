package store

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"
)

// rerun prepares a process that runs the calling test, as a child, on d's folder.
func (d dataFolder) rerun() *exec.Cmd {
	cmd := exec.CommandContext(d.t.Context(), os.Args[0], "-test.run=^"+d.t.Name()+"$")
	cmd.Env = append(os.Environ(), "PIPIT_TEST_CHILD="+d.dir)
	return cmd
}

// parentFolder opens the parent's folder if this process came from rerun.
func parentFolder(t *testing.T) (d dataFolder, isChild bool) {
	if dir := os.Getenv("PIPIT_TEST_CHILD"); dir != "" {
		return openDataFolder(t, dir), true
	}
	return d, false
}

// All the processes add the same content, so each removal competes with another's commit.
func TestProcessesAddAndRemoveOneFile(t *testing.T) {
	if d, isChild := parentFolder(t); isChild {
		source, name := tinyGGUF(t, 1), fmt.Sprint("m", os.Getpid())
		for range 20 {
			d.add(name, source, "")
			d.check(d.Remove(t.Context(), name))
		}
		return
	}
	const children = 3
	d := newDataFolder(t)
	done := make(chan struct{})
	for range children {
		go func() {
			if output, err := d.rerun().CombinedOutput(); err != nil {
				t.Errorf("%v: %s", err, output)
			}
			done <- struct{}{}
		}()
	}
	for range children {
		<-done
	}
	d.wantOnly()
}

func TestKilledAddIsCleanedUp(t *testing.T) {
	if d, isChild := parentFolder(t); isChild {
		_, err := d.Add(t.Context(), "killed", tinySafetensors, onProgress(func(int64) {
			fmt.Println("writing")
			time.Sleep(time.Minute)
		}))
		t.Fatalf("the add ended: %v", err)
	}
	d := newDataFolder(t)
	child := d.rerun()
	output, err := child.StdoutPipe()
	d.check(err)
	d.check(child.Start())
	_, err = bufio.NewReader(output).ReadString('\n')
	d.check(err)

	source := tinyGGUF(t, 1)
	m := d.add("m", source, "")
	if files := d.files(); len(files) != 2 {
		t.Errorf("with an add under way, the folder has %q", files)
	}
	d.check(child.Process.Kill())
	d.wantError(child.Wait(), "killed")
	d.add("m", source, "")
	d.wantOnly(m)
}

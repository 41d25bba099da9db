package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	users "os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/pipit/pipit/agent/mqtt"
)

const serviceUser = "pipit"

// hiddenFromService are the folders that ProtectHome and PrivateTmp replace in its unit.
var hiddenFromService = []string{"/home/", "/root/", "/run/user/", "/tmp/", "/var/tmp/"}

// An account is whom the agent runs as.
type account struct {
	name    string
	uid     int
	groups  []int
	service bool
}

// account returns the service's user for the service's settings, and else the caller.
func (e examination) account() account {
	u, err := users.Lookup(serviceUser)
	if err != nil || !e.ofService() {
		groups, _ := os.Getgroups() // Linux always tells
		return account{name: "your user", uid: os.Geteuid(), groups: append(groups, os.Getegid())}
	}
	who := account{name: "the service", service: true}
	who.uid, _ = strconv.Atoi(u.Uid)
	ids, _ := u.GroupIds() // without them, the checks fail and name a group
	for _, id := range ids {
		gid, _ := strconv.Atoi(id)
		who.groups = append(who.groups, gid)
	}
	return who
}

// may goes by the mode alone, since the kernel answers only for the caller.
func (who account) may(info fs.FileInfo, access fs.FileMode) bool {
	mode, stat := info.Mode().Perm(), info.Sys().(*syscall.Stat_t)
	switch {
	case who.uid == 0:
		return true
	case who.uid == int(stat.Uid):
		mode >>= 6
	case slices.Contains(who.groups, int(stat.Gid)):
		mode >>= 3
	}
	return mode&access == access
}

// reach tells what keeps the account from a file, or from a folder on the way.
func (who account) reach(path string, access fs.FileMode) error {
	path, _ = filepath.Abs(path) // Stat fails too if this does
	if who.service && slices.ContainsFunc(hiddenFromService, func(dir string) bool { return strings.HasPrefix(path, dir) }) {
		return fmt.Errorf("the service cannot see %s: home and temporary folders are hidden from it", path)
	}
	for ; path != "/"; path, access = filepath.Dir(path), unix.X_OK {
		info, err := os.Stat(path)
		if err != nil {
			return err
		}
		if !who.may(info, access) {
			return who.barred(path, info)
		}
	}
	return nil
}

func (who account) barred(path string, info fs.FileInfo) error {
	return fmt.Errorf("%s may not use %s (mode %03o, group %s)", who.name, path, info.Mode().Perm(), groupOf(info))
}

func groupOf(info fs.FileInfo) string {
	id := fmt.Sprint(info.Sys().(*syscall.Stat_t).Gid)
	if group, err := users.LookupGroupId(id); err == nil {
		return group.Name
	}
	return id
}

func (e examination) permissions() []finding {
	who, c := e.account(), e.serve
	findings := []finding{who.checkData(e.Data)}
	secrets := []string{c.PasswordFile, c.KeyFile, c.APIKeyFile}
	for _, file := range e.sources.files {
		if file.values["password"]+file.values["api-key"] != "" {
			secrets = append(secrets, file.path)
		}
	}
	for _, path := range slices.Concat(secrets, []string{c.CAFile, c.CertFile}, c.Trust) {
		if path != "" {
			findings = append(findings, who.checkFile(path, slices.Contains(secrets, path)))
		}
	}
	sensors, _ := c.sensors(e.sources.files, mqtt.Topics{}) // settings reports a failure
	for _, port := range sensors.Ports {
		findings = append(findings, who.checkSerial(port.Path))
	}
	return findings
}

func (who account) checkData(data string) finding {
	fix := "give it to the agent's user with chown -R, or name another folder with --data"
	if who.service {
		fix = fmt.Sprintf("keep it out of home folders, and: sudo chown -R pipit:pipit %[1]s && sudo chmod -R ug+rwX %[1]s", data)
	}
	existing := nearestExisting(data)
	err := who.reach(existing, unix.W_OK|unix.X_OK)
	if err == nil && unix.Access(existing, unix.W_OK) == unix.EROFS {
		return pass("data", "%s is on a read-only file system", data).fail("check the disk, or name another folder with --data")
	}
	if err == nil && existing == data {
		err = filepath.WalkDir(data, who.checkStored)
	}
	if err != nil {
		return pass("data", "%v", err).fail(fix)
	}
	return pass("data", "%s can write to %s", who.name, data)
}

// checkStored finds what another user's agent or a copy has left out of reach.
func (who account) checkStored(path string, entry fs.DirEntry, err error) error {
	if err != nil { // gone meanwhile, or the broker's folder, which is its user's alone
		return fs.SkipDir
	}
	access := fs.FileMode(unix.R_OK)
	if entry.IsDir() || strings.HasPrefix(entry.Name(), "pipit.db") {
		access |= unix.W_OK
	}
	if info, err := entry.Info(); err == nil && entry.Name() != "lost+found" && !who.may(info, access) {
		return who.barred(path, info)
	}
	return nil
}

func nearestExisting(path string) string {
	for {
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) || path == filepath.Dir(path) {
			return path
		}
		path = filepath.Dir(path)
	}
}

func (who account) checkFile(path string, secret bool) finding {
	fix := "correct the path, or make the file readable for the agent's user"
	if who.service {
		fix = "keep it in /etc/pipit: sudo install -m 640 -g pipit FILE /etc/pipit/"
	}
	if err := who.reach(path, unix.R_OK); err != nil {
		return pass("file", "%v", err).fail(fix)
	}
	if info, err := os.Stat(path); err == nil && secret && info.Mode()&unix.R_OK != 0 {
		return pass("file", "every user may read the secret in %s", path).warn("chmod o-rwx " + path)
	}
	return pass("file", "%s can read %s", who.name, path)
}

// checkSerial does not open the port, which would reset many boards.
func (who account) checkSerial(path string) finding {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return pass("serial", "%s is not there", path).warn("plug it in, or take its name from /dev/serial/by-id; the agent waits for it")
	case err != nil || info.Mode()&fs.ModeCharDevice == 0:
		return pass("serial", "%s is not a serial port", path).fail("take its name from /dev/serial/by-id")
	}
	if err := who.reach(path, unix.R_OK|unix.W_OK); err != nil {
		name := `"$USER"`
		if who.service {
			name = serviceUser
		}
		return pass("serial", "%v", err).fail(fmt.Sprintf("sudo usermod -aG %s %s, then restart the service or log in again", groupOf(info), name))
	}
	return pass("serial", "%s can use %s", who.name, path)
}

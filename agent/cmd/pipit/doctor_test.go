package main

import (
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pipit/pipit/agent/broker/brokertest"
	"github.com/pipit/pipit/hal"
)

// doctor checks the exit status, and that each of want, as "status check mention", is among the findings.
func (u *user) doctor(status int, args string, want ...string) {
	u.Helper()
	out := u.start("", append([]string{"doctor", "--json"}, strings.Fields(args)...)...).exit(status)
	report := decoded[struct {
		OK     bool
		Checks []finding
	}](u, out)
	for _, w := range want {
		part := strings.SplitN(w, " ", 3)
		if report.OK != (status == 0) || !slices.ContainsFunc(report.Checks, func(f finding) bool {
			return f.Status == part[0] && f.Check == part[1] && strings.Contains(f.Message+f.Fix, part[2])
		}) {
			u.Errorf("doctor %s lacks %q: %s", args, w, out)
		}
	}
}

func TestDoctorExaminesTheBroker(t *testing.T) {
	u := newUser(t)
	at := func(config string) string { return "--device door --broker " + brokertest.Mosquitto(t, config).URL }
	const open = "allow_anonymous true\n"
	u.doctor(0, at(open), "ok broker logged in", "ok access pipit/door/#", "ok delay round trip")
	u.doctor(0, at(open+"set_tcp_nodelay false"), "warn delay set_tcp_nodelay")
	u.doctor(1, at(open+"acl_file "+brokertest.File(t, "topic readwrite pipit/shed/#")), "ok broker logged in", "fail access pipit/door/#")
	u.doctor(1, at("allow_anonymous false"), "fail broker login")
	u.doctor(1, "--broker 127.0.0.1:"+brokertest.FreePort(t), "fail broker refused")
}

func TestDoctorKnowsWhoHoldsAPort(t *testing.T) {
	u, web := newUser(t), "127.0.0.1:"+brokertest.FreePort(t)
	ports := "--listen 127.0.0.1:" + brokertest.FreePort(t) + " --http " + web
	u.doctor(0, ports, "ok port "+web+" is free", "ok agent none", "ok data can write")
	if _, err := os.Stat(u.data()); err == nil {
		t.Error("the doctor made the data folder")
	}
	u.serve(strings.Fields(ports)...)
	u.doctor(0, ports, "ok port the agent listens on "+web, "ok agent door", "ok access pipit/door/#")
	other, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = other.Close() }()
	u.doctor(1, "--listen "+other.Addr().String(), "fail port another program")
}

func TestDoctorExaminesSettingsAndSecrets(t *testing.T) {
	u, key := newUser(t), brokertest.File(t, "s3cret")
	if err := os.Chmod(key, 0o644); err != nil {
		t.Fatal(err)
	}
	const free = "--listen 127.0.0.1:0 "
	u.doctor(0, free+"--api-key-file "+key, "warn file chmod o-rwx "+key)
	u.doctor(1, free+"--trust absent.pub --memory-limit 40MiB", "fail settings absent.pub", "fail file absent.pub", "fail memory --memory-limit")
	u.doctor(1, free+"--throttle-at 176", "fail settings --throttle-at")
}

func TestDoctorJudgesAccessForAnotherUser(t *testing.T) {
	data := t.TempDir()
	stranger, member := account{name: "s", uid: os.Geteuid() + 1}, account{name: "m", uid: os.Geteuid() + 1, groups: []int{os.Getegid()}}
	database := filepath.Join(data, "pipit.db")
	if os.Chmod(filepath.Dir(data), 0o755) != nil || os.Chmod(data, 0o770) != nil || os.WriteFile(database, nil, 0o640) != nil || os.Chmod(database, 0o640) != nil {
		t.Fatal("cannot set the folder up")
	}
	now := time.Now()
	for i, c := range []struct {
		got             finding
		status, mention string
	}{
		{stranger.checkData(data), "fail", data + " (mode 770"},
		{member.checkData(data), "fail", "pipit.db (mode 640"},
		{member.checkFile(database, true), "ok", "can read"},
		{stranger.checkFile(database, true), "fail", "may not use"},
		{account{service: true}.checkFile("/home/a/key", true), "fail", "hidden"},
		{stranger.checkSerial(os.DevNull), "ok", "can use"},
		{stranger.checkSerial(database), "fail", "not a serial port"},
		{stranger.checkSerial(data + "/ttyACM0"), "warn", "not there"},
		{checkClock(time.Unix(90, 0), buildTime(), true), "fail", "1970"},
		{checkClock(now, now, false), "warn", "not synchronized"},
		{checkClock(now, now, true), "ok", ""},
		{judgeDisk(hal.Disk{Free: 1 << 20}), "fail", "1.0 MiB"},
		{judgeDisk(hal.Disk{Free: 500 << 20}), "warn", "500 MiB"},
		{checkBuild(true), "warn", "arm64"},
		{checkHeat(hal.Heat{Celsius: 50, Throttled: true, UnderVoltage: true}, true), "warn", "voltage"},
	} {
		if c.got.Status != c.status || !strings.Contains(c.got.Message, c.mention) || (c.got.Fix == "") != (c.status == "ok") {
			t.Errorf("case %d: %+v, want %s with %q", i, c.got, c.status, c.mention)
		}
	}
}

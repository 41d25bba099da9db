package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/pipit/pipit/agent"
	"github.com/pipit/pipit/agent/mqtt"
	"github.com/pipit/pipit/agent/update"
	"github.com/pipit/pipit/firmware/ota"
	"github.com/pipit/pipit/store"
)

type rolloutCommand struct {
	Dir     string `arg:"" help:"A folder that release has written."`
	Device  string `xor:"target" required:"" placeholder:"NAME" help:"Offer it to this device."`
	Group   string `xor:"target" required:"" placeholder:"NAME" help:"Offer it to this group."`
	Name    string `help:"The release's name, if DIR has several."`
	Version int    `placeholder:"N" help:"Its version (default: the highest in DIR)."`
	URL     string `name:"url" xor:"source" placeholder:"BASE" help:"Where a server has DIR (default: send it through the broker)."`
	Serve   bool   `xor:"source" help:"Go on serving through the broker afterwards, for devices that come later."`
	Piece   size   `default:"64KiB" placeholder:"SIZE" help:"Bytes in each message through the broker (default: 64KiB)."`

	Stages      string        `default:"100%" placeholder:"LIST" help:"Devices in all by the end of each stage, such as 1,10%,100%."`
	Soak        time.Duration `placeholder:"TIME" help:"Watch each stage but the last for this long."`
	MaxFailures int           `placeholder:"N" help:"Devices that may fail before the rollout halts (default: 0)."`
	Timeout     time.Duration `default:"5m" placeholder:"TIME" help:"Give up after this long without progress; 0 never does (default: 5m)."`

	Rollback bool   `xor:"act" help:"Order the devices off this release, back to their previous version. Needs --key."`
	Retry    bool   `xor:"act" help:"Order them to run it though it has failed, was rolled back or is older. Needs --key."`
	Remove   bool   `xor:"act" help:"Take the name out of the desired state. Devices keep what they have."`
	Key      string `placeholder:"FILE" help:"The secret key that signs the order."`

	Broker string `setting:"" placeholder:"URL" help:"The broker (default: that of the agent on the data folder, else tcp://${listen})."`
	Prefix string `setting:"" placeholder:"TOPIC" help:"First levels of every topic (default: ${prefix})."`
	login
}

func (c *rolloutCommand) Run(a *app) error {
	r, err := c.rollout(a)
	if err != nil {
		return err
	}
	if c.Remove {
		return c.remove(a, r)
	}
	if err := c.fill(&r); err != nil {
		return err
	}
	defer a.catchSignals()()
	var printErr error
	report := func(devices []update.Device, failure error) { printErr = printRollout(a, r, devices, failure) }
	if c.Serve {
		r.Finished = func(devices []update.Device) {
			report(devices, nil)
			report = func([]update.Device, error) {}
			fmt.Fprintln(os.Stderr, "serving through the broker until interrupted")
		}
	}
	devices, err := r.Run(a.ctx)
	report(devices, err)
	return cmp.Or(err, printErr)
}

func (c *rolloutCommand) check() (err error) {
	if c.URL != "" {
		if _, err := ota.ParseURL(c.URL); err != nil {
			return fmt.Errorf("--url: %w; for a folder on the device, use `serve --update-dir`", err)
		}
	}
	switch {
	case (c.Rollback || c.Retry) != (c.Key != ""):
		return errors.New("--rollback and --retry are signed, and need --key; nothing else takes it")
	case c.Piece < update.LeastPiece || c.Piece > update.MostPiece:
		return errors.New("--piece must be from 1KiB to 120KiB")
	case min(c.Soak, c.Timeout) < 0 || c.MaxFailures < 0:
		return errors.New("--soak, --timeout and --max-failures must not be negative")
	case c.Group != "":
		return mqtt.CheckName("--group", c.Group)
	case c.Stages != "100%" || c.MaxFailures > 0:
		return errors.New("--stages and --max-failures are for a --group")
	}
	return mqtt.CheckName("--device", c.Device)
}

// rollout returns all but the release.
func (c *rolloutCommand) rollout(a *app) (r update.Rollout, err error) {
	r = update.Rollout{
		Target: ota.Target{Device: c.Device, Group: c.Group}, Folder: ota.Folder(c.Dir), Piece: int(c.Piece),
		Soak: c.Soak, MaxFailures: c.MaxFailures, Timeout: c.Timeout, Show: showDevice(), Log: logger(slog.LevelWarn),
	}
	if r.Stages, err = update.ParseStages(c.Stages); cmp.Or(err, c.check()) != nil {
		return r, usageError{cmp.Or(err, c.check())}
	}
	var local agent.Endpoint
	if data, err := a.dataFolder(); err == nil && c.Broker == "" {
		local, _ = agent.Find(data)
	}
	topics, err := naming{Prefix: c.Prefix}.topics(local.Topics)
	if err != nil {
		return r, err
	}
	r.Prefix = topics.Prefix
	r.Broker, err = c.address(cmp.Or(c.Broker, local.Broker, defaultListen))
	return r, err
}

// choose returns the one release in the folder that the flags leave.
func (c *rolloutCommand) choose() (name string, version int, err error) {
	all, err := ota.Folder(c.Dir).Versions()
	names := slices.Sorted(maps.Keys(all))
	switch {
	case err != nil:
		return "", 0, err
	case len(names) == 0:
		return "", 0, fmt.Errorf("%s holds no release; write one with `pipit release --out`", c.Dir)
	case c.Name == "" && len(names) > 1:
		return "", 0, usagef("%s has releases of %s; choose one with --name", c.Dir, strings.Join(names, ", "))
	}
	name = cmp.Or(c.Name, names[0])
	if all[name] == nil {
		return "", 0, fmt.Errorf("%s has no release of %.80q, only of %s", c.Dir, name, strings.Join(names, ", "))
	}
	if version = cmp.Or(c.Version, slices.Max(all[name])); !slices.Contains(all[name], version) {
		return "", 0, fmt.Errorf("%s has no version %d of %s, only %v", c.Dir, version, name, all[name])
	}
	return name, version, nil
}

// fill adds the release, and any order.
func (c *rolloutCommand) fill(r *update.Rollout) (err error) {
	r.Entry.URL = c.URL
	if r.Name, r.Entry.Version, err = c.choose(); err != nil {
		return err
	}
	if r.Entry.Release, err = r.Folder.Read(r.Name, r.Entry.Version); err != nil {
		return err
	}
	m, err := ota.ParseManifest(r.Entry.Release.Text)
	if err != nil {
		return err
	}
	if c.URL == "" && !c.Rollback {
		if err := r.Folder.Check(m); err != nil {
			return fmt.Errorf("%s is not whole in %s: %w", m.Ref(), c.Dir, err)
		}
	}
	if c.Key == "" {
		return nil
	}
	if r.Act = ota.Retry; c.Rollback {
		r.Act = ota.Rollback
	}
	key, err := readSecretKey(c.Key)
	if err == nil {
		r.Entry.Order, err = ota.SignOrder(key, r.Act, m, r.Target)
	}
	return err
}

// remove needs no folder if it has a name.
func (c *rolloutCommand) remove(a *app, r update.Rollout) (err error) {
	if r.Name = c.Name; store.CheckName(c.Name) != nil {
		if r.Name, _, err = c.choose(); err != nil {
			return err
		}
	}
	had, err := r.Remove(a.ctx)
	if err != nil {
		return err
	}
	text := "removed the entry for %s\n"
	if !had {
		text = "there was no entry for %s\n"
	}
	return a.print(map[string]any{"name": r.Name, "removed": had}, fmt.Sprintf(text, r.Name))
}

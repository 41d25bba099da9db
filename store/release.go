package store

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
)

// ErrVersionTaken means that a release's name@version stands for other content here.
var ErrVersionTaken = errors.New("the version is taken")

// Release is what the device remembers of one release. The store keeps its
// fields for package ota, which gives them their meaning.
type Release struct {
	Name          string
	Version       int
	ID            string
	Phase, Reason string
	Strikes       int
	Stamp         int64
	Offer         string // dropped when the release's models are collected
}

// Releases returns every release, by name and then by version.
func (s *Store) Releases() ([]Release, error) {
	return journalRows(s.db, func(r *Release) []any {
		return []any{&r.Name, &r.Version, &r.ID, &r.Phase, &r.Reason, &r.Strikes, &r.Stamp, &r.Offer}
	}, `SELECT name, version, id, phase, reason, strikes, stamp, offer FROM releases ORDER BY name, version`)
}

// SaveRelease adds or replaces a release's record.
func (s *Store) SaveRelease(ctx context.Context, r Release) error {
	return s.apply(ctx, saving(r))
}

// LastVersion returns the highest version that a name has ever had, or 0.
func (s *Store) LastVersion(ctx context.Context, name string) (version int, err error) {
	err = s.db.QueryRowContext(ctx, "SELECT coalesce(max(last_version), 0) FROM model_names WHERE name = ?", name).Scan(&version)
	return version, err
}

// CheckVersions returns ErrVersionTaken if one of the models is stored with other content.
func (s *Store) CheckVersions(ctx context.Context, models []Manifest) error {
	return checkVersions(ctx, s.db, models)
}

func checkVersions(ctx context.Context, q querier, models []Manifest) error {
	for _, m := range models {
		found, err := manifests(ctx, q, matchRef+" AND digest != ?3", m.Name, m.Version, m.Digest)
		if err != nil {
			return err
		}
		if len(found) > 0 {
			return fmt.Errorf("%w: this device has another model as %s; release it with a higher version", ErrVersionTaken, m.Ref())
		}
	}
	return nil
}

func saving(records ...Release) (all []statement) {
	for _, r := range records {
		all = append(all, statement{"INSERT OR REPLACE INTO releases VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
			[]any{r.Name, r.Version, r.ID, r.Phase, r.Reason, r.Strikes, r.Stamp, r.Offer}})
	}
	return all
}

func execute(ctx context.Context, tx *sql.Tx, statements []statement) error {
	for _, s := range statements {
		if _, err := tx.ExecContext(ctx, s.query, s.args...); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) apply(ctx context.Context, statements []statement) error {
	return explainFull(s.dir, s.transact(ctx, func(tx *sql.Tx) error { return execute(ctx, tx, statements) }))
}

// Clauses on manifests and pins, with a release's name as ?1.
const (
	ofRelease      = "?1 IN (release_name, name)"
	servingVersion = "(SELECT max(version) FROM manifests WHERE name = ?1 AND NOT withdrawn)"
	servingPins    = "(name, version) IN (SELECT name, version FROM manifests WHERE " + ofRelease + " AND version = " + servingVersion + ")"
	dropWithdrawn  = "DELETE FROM pins WHERE (name, version) IN (SELECT name, version FROM manifests WHERE " + ofRelease + " AND withdrawn)"
)

// Activate makes the inbox's models those that their names resolve to, pins
// those that have options in pins (by name), and saves the records: all or
// nothing. The pins of the version that it replaces lie dormant, and any higher
// versions are withdrawn.
func (in *Inbox) Activate(ctx context.Context, pins map[string][]byte, records ...Release) error {
	version := in.models[0].Version
	return in.commit(ctx, func(tx *sql.Tx) error {
		steps := []statement{
			{"UPDATE manifests SET withdrawn = 1 WHERE " + ofRelease + " AND version > ?2", []any{in.release, version}},
			{dropWithdrawn, []any{in.release}},
		}
		if err := checkVersions(ctx, tx, in.models); err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, "UPDATE pins SET dormant = 1 WHERE "+servingPins, in.release); err != nil {
			return err
		}
		for _, m := range in.models {
			if err := insertReleased(ctx, tx, m, pins[m.Name]); err != nil {
				return err
			}
		}
		return execute(ctx, tx, append(steps, saving(records...)...))
	})
}

func insertReleased(ctx context.Context, tx *sql.Tx, m Manifest, pin []byte) error {
	_, err := tx.ExecContext(ctx, `INSERT INTO model_names VALUES (?1, ?2)
		ON CONFLICT DO UPDATE SET last_version = max(last_version, ?2)`, m.Name, m.Version)
	if err == nil {
		err = saveManifest(ctx, tx, m)
	}
	if err == nil && pin != nil {
		_, err = tx.ExecContext(ctx, setPin, m.Name, m.Version, pin)
	}
	return err
}

// Withdraw takes a release's models out of service, gives the version before
// them its pins back, and saves the records: all or nothing. Jobs that name the
// version still find it.
func (s *Store) Withdraw(ctx context.Context, name string, version int, records ...Release) error {
	return s.apply(ctx, append(saving(records...),
		statement{"UPDATE manifests SET withdrawn = 1 WHERE release_name = ? AND version = ?", []any{name, version}},
		statement{dropWithdrawn, []any{name}},
		statement{"UPDATE pins SET dormant = 0 WHERE " + servingPins, []any{name}}))
}

// Serving returns the versions of a name among stored that are not withdrawn.
// The first is the one that the name resolves to, and the second its previous.
func Serving(stored []Manifest, name string) (versions []int) {
	for _, m := range slices.Backward(stored) {
		if m.Name == name && !m.Withdrawn {
			versions = append(versions, m.Version)
		}
	}
	return versions
}

// Obsolete returns the models of released names that belong neither to the
// serving version nor to the one before it.
func Obsolete(stored []Manifest) []Manifest {
	kept := map[string][]int{}
	for _, m := range stored {
		if m.Release != "" {
			versions := Serving(stored, m.Release)
			kept[m.Release] = versions[:min(len(versions), 2)]
		}
	}
	return slices.DeleteFunc(slices.Clone(stored), func(m Manifest) bool {
		versions, released := kept[cmp.Or(m.Release, m.Name)]
		return !released || slices.Contains(versions, m.Version)
	})
}

// Collect removes those of the models that are still obsolete, not pinned and
// to be had again, and returns them.
func (s *Store) Collect(ctx context.Context, models []Manifest) (removed []string, err error) {
	models = slices.DeleteFunc(slices.Clone(models), func(m Manifest) bool { return s.onlyCopy(ctx, m) })
	err = s.transact(ctx, func(tx *sql.Tx) error {
		stored, err := manifests(ctx, tx, "ORDER BY name, version")
		if err != nil {
			return err
		}
		for _, m := range Obsolete(stored) {
			if !slices.ContainsFunc(models, func(old Manifest) bool { return old.Ref() == m.Ref() }) {
				continue
			}
			result, err := tx.ExecContext(ctx, "DELETE FROM manifests "+matchRef+
				" AND (name, version) NOT IN (SELECT name, version FROM pins WHERE NOT dormant)", m.Name, m.Version)
			if err != nil {
				return err
			}
			if n, _ := result.RowsAffected(); n > 0 { // SQLite always knows the count
				removed = append(removed, m.Ref())
			}
		}
		_, err = tx.ExecContext(ctx, "UPDATE releases SET offer = '' WHERE (name, version) NOT IN (SELECT name, version FROM manifests)")
		return err
	})
	if err != nil {
		return nil, explainFull(s.dir, err)
	}
	return removed, s.sweep(ctx)
}

// onlyCopy reports whether a model was added here from a source that has changed or gone since.
func (s *Store) onlyCopy(ctx context.Context, m Manifest) bool {
	if m.Release != "" {
		return false
	}
	fromSource, err := s.FindSource(ctx, m.Source)
	return err != nil || fromSource.Digest != m.Digest
}

type candidatesKey struct{}

// WithCandidates returns a context in which Resolve finds models that are on
// trial. Nobody without that context can.
func WithCandidates(ctx context.Context, models []Manifest) context.Context {
	return context.WithValue(ctx, candidatesKey{}, models)
}

func candidate(ctx context.Context, name string, version int) (Manifest, bool) {
	models, _ := ctx.Value(candidatesKey{}).([]Manifest)
	at := slices.IndexFunc(models, func(m Manifest) bool { return m.Name == name && cmp.Or(version, m.Version) == m.Version })
	if at < 0 {
		return Manifest{}, false
	}
	return models[at], true
}

package store

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// ErrUnknownModel means that the store has no such name, version or source.
var ErrUnknownModel = errors.New("unknown model")

// Manifest describes one version of a stored model. Only Withdrawn and Damaged ever change.
type Manifest struct {
	Name         string `json:"name"`
	Version      int    `json:"version"` // from 1; never given out twice for a name
	Digest       string `json:"digest"`  // "sha256:…" of the GGUF file
	Size         int64  `json:"size"`    // of that file, in bytes
	Architecture string `json:"architecture"`
	Quantization string `json:"quantization"`
	Context      int    `json:"context"` // tokens that it was trained for
	Source       string `json:"source"`  // an absolute path, an hf:// address or "release name@version"

	Release   string `json:"release,omitempty"`   // the name of the release that brought it
	Load      string `json:"-"`                   // that release's load request; opaque to the store
	Withdrawn bool   `json:"withdrawn,omitempty"` // rolled back: only name@version finds it
	Damaged   bool   `json:"damaged,omitempty"`   // as Verify last found it

	file string // where a candidate's file is, if not among the blobs
}

// Ref returns "name@version".
func (m Manifest) Ref() string { return fmt.Sprintf("%s@%d", m.Name, m.Version) }

var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)

const maxNameBytes = 64

// CheckName reports why a model cannot have a name.
func CheckName(name string) error {
	if len(name) > maxNameBytes || !validName.MatchString(name) {
		return fmt.Errorf("invalid model name %.80q: use 1 to %d letters, digits, '.', '_' and '-', starting with a letter or digit", name, maxNameBytes)
	}
	return nil
}

// Path returns the model's GGUF file. Once open, the file stays readable even
// if the model is removed.
func (s *Store) Path(m Manifest) string { return cmp.Or(m.file, s.blobs.Path(m.Digest)) }

// List returns every manifest, by name and then by version.
func (s *Store) List(ctx context.Context) ([]Manifest, error) {
	return manifests(ctx, s.reader, "ORDER BY name, version")
}

// Resolve finds "name@version", or the latest version of "name" that is not withdrawn.
func (s *Store) Resolve(ctx context.Context, ref string) (Manifest, error) {
	name, version, err := parseRef(ref)
	if err != nil {
		return Manifest{}, err
	}
	if m, ok := candidate(ctx, name, version); ok {
		return m, nil
	}
	found, err := manifests(ctx, s.reader, matchRef+" AND (?2 > 0 OR NOT withdrawn) ORDER BY version DESC LIMIT 1", name, version)
	if err != nil {
		return Manifest{}, err
	}
	if len(found) == 0 {
		return Manifest{}, s.unknown(ctx, ref)
	}
	return found[0], nil
}

// Remove removes "name@version", or every version of "name", and the files
// that nothing else refers to.
func (s *Store) Remove(ctx context.Context, ref string) error {
	name, version, err := parseRef(ref)
	if err != nil {
		return err
	}
	// Rows go first: a crash in between leaves a spare file, not a missing one.
	result, err := s.db.ExecContext(ctx, "DELETE FROM manifests "+matchRef, name, version)
	if err != nil {
		return fmt.Errorf("remove %s: %w", ref, explainFull(s.dir, err))
	}
	if n, _ := result.RowsAffected(); n == 0 { // SQLite always knows the count
		return s.unknown(ctx, ref)
	}
	return s.sweep(ctx)
}

// matchRef selects by the results of parseRef.
const matchRef = "WHERE name = ?1 AND ?2 IN (0, version)"

// parseRef splits a reference. The version is 0 when none is given.
func parseRef(ref string) (name string, version int, err error) {
	name, digits, versioned := strings.Cut(ref, "@")
	if !versioned {
		return name, 0, nil
	}
	if version, err = strconv.Atoi(digits); err != nil || version < 1 {
		return "", 0, fmt.Errorf("%w %.80q: a version is a number from 1, as in chat@2", ErrUnknownModel, ref)
	}
	return name, version, nil
}

// unknown returns ErrUnknownModel with some of the models that there are.
func (s *Store) unknown(ctx context.Context, ref string) error {
	const shown = 10
	stored, err := s.List(ctx)
	if err != nil {
		return err
	}
	var refs []string
	for _, m := range stored {
		refs = append(refs, m.Ref())
	}
	if len(refs) == 0 {
		return fmt.Errorf("%w %.80q: the store is empty; add one with `pipit model add`", ErrUnknownModel, ref)
	}
	if len(refs) > shown {
		refs = slices.Replace(refs, shown, len(refs), fmt.Sprintf("and %d more", len(refs)-shown))
	}
	return fmt.Errorf("%w %.80q: the store has %s", ErrUnknownModel, ref, strings.Join(refs, ", "))
}

// querier is a database or a transaction.
type querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// manifests reads the rows chosen by the clauses after FROM. The result is never nil on success.
func manifests(ctx context.Context, q querier, clauses string, args ...any) ([]Manifest, error) {
	rows, err := q.QueryContext(ctx, "SELECT "+manifestColumns+" FROM manifests "+clauses, args...)
	if err != nil {
		return nil, err
	}
	defer func() { _ = rows.Close() }()
	found := []Manifest{}
	for rows.Next() {
		var m Manifest
		if err := rows.Scan(&m.Name, &m.Version, &m.Digest, &m.Size, &m.Architecture, &m.Quantization, &m.Context, &m.Source,
			&m.Release, &m.Load, &m.Withdrawn, &m.Damaged); err != nil {
			return nil, err
		}
		found = append(found, m)
	}
	return found, rows.Err()
}

const manifestColumns = "name, version, digest, size, architecture, quantization, context, source, release_name, load, withdrawn, damaged"

// record gives m its version and saves it, unless the name's latest version
// has the same content: then that one is returned.
func (s *Store) record(ctx context.Context, m Manifest, from origin) (Manifest, error) {
	err := s.transact(ctx, func(tx *sql.Tx) (err error) {
		if err = markDamaged(ctx, tx, m.Digest, false); err != nil {
			return err
		}
		if m, err = insertManifest(ctx, tx, m); err != nil {
			return err
		}
		return from.insert(ctx, tx, m)
	})
	return m, err
}

func (s *Store) transact(ctx context.Context, f func(*sql.Tx) error) error {
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if err := f(tx); err != nil {
		return err
	}
	return tx.Commit()
}

// insertManifest leaves the numbering of a released name to its releases.
func insertManifest(ctx context.Context, tx *sql.Tx, m Manifest) (Manifest, error) {
	versions, err := manifests(ctx, tx, "WHERE name = ? ORDER BY withdrawn, version DESC", m.Name)
	switch {
	case err != nil:
		return m, err
	case len(versions) > 0 && versions[0].Digest == m.Digest && !versions[0].Withdrawn:
		return versions[0], nil
	case slices.ContainsFunc(versions, func(v Manifest) bool { return v.Release != "" }):
		return m, fmt.Errorf("%s comes from signed releases, whose version numbers this would take; use another name, or first `pipit model rm %[1]s`", m.Name)
	}
	err = tx.QueryRowContext(ctx, `INSERT INTO model_names VALUES (?, 1)
		ON CONFLICT DO UPDATE SET last_version = last_version + 1 RETURNING last_version`, m.Name).Scan(&m.Version)
	if err != nil {
		return m, err
	}
	return m, saveManifest(ctx, tx, m)
}

// saveManifest adds m, or lets a release take over a version that has its content.
func saveManifest(ctx context.Context, tx *sql.Tx, m Manifest) error {
	_, err := tx.ExecContext(ctx, "INSERT INTO manifests ("+manifestColumns+`) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0, 0)
		ON CONFLICT DO UPDATE SET release_name = excluded.release_name, load = excluded.load, withdrawn = 0`,
		m.Name, m.Version, m.Digest, m.Size, m.Architecture, m.Quantization, m.Context, m.Source, m.Release, m.Load)
	return err
}

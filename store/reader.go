package store

import (
	"context"
	"database/sql"
	"sync"
)

// A reader is a querier for the short queries that every job makes, which take longer to compile than to run.
type reader struct {
	db         *sql.DB
	statements sync.Map // by their text; they end with db
}

// QueryContext heeds ctx only at the start: watching it costs two goroutines, and a reader never waits for a writer.
func (r *reader) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	statement, known := r.statements.Load(query)
	if !known {
		prepared, err := r.db.PrepareContext(ctx, query) //nolint:sqlclosecheck // it is kept
		if err != nil {
			return nil, err
		}
		statement, _ = r.statements.LoadOrStore(query, prepared)
	}
	return statement.(*sql.Stmt).QueryContext(context.WithoutCancel(ctx), args...)
}

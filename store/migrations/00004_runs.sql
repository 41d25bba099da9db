-- +goose Up

-- The pool that a job was sent to, under whose topics it is answered.
ALTER TABLE unfinished_jobs ADD COLUMN pool TEXT NOT NULL DEFAULT '';
ALTER TABLE outbox ADD COLUMN pool TEXT NOT NULL DEFAULT '';

-- With starts, the fields of store.Runs.
ALTER TABLE unfinished_jobs ADD COLUMN company INTEGER NOT NULL DEFAULT 0;
ALTER TABLE unfinished_jobs ADD COLUMN faults INTEGER NOT NULL DEFAULT 0;
ALTER TABLE unfinished_jobs ADD COLUMN stalls INTEGER NOT NULL DEFAULT 0;
ALTER TABLE unfinished_jobs ADD COLUMN reached INTEGER NOT NULL DEFAULT 0;

-- What follows the start of a large request. SQLite copies a whole row to
-- write or change it.
CREATE TABLE request_pieces (
    seq   INTEGER PRIMARY KEY,
    id    TEXT NOT NULL,
    piece BLOB NOT NULL
) STRICT;

CREATE INDEX request_pieces_by_id ON request_pieces (id);

-- +goose Up

-- Jobs that have no result yet, in the order of their acceptance.
CREATE TABLE unfinished_jobs (
    seq         INTEGER PRIMARY KEY,
    id          TEXT NOT NULL UNIQUE,
    fingerprint BLOB NOT NULL,
    starts      INTEGER NOT NULL DEFAULT 0,
    request     BLOB NOT NULL
) STRICT;

-- The latest results. A mark is the room taken by all results up to and with
-- this one, so the oldest are found without a scan and without a clock.
CREATE TABLE finished_jobs (
    mark        INTEGER PRIMARY KEY,
    id          TEXT NOT NULL UNIQUE,
    fingerprint BLOB NOT NULL,
    result      BLOB NOT NULL
) STRICT;

-- Results that the broker has not acknowledged yet.
CREATE TABLE outbox (
    seq    INTEGER PRIMARY KEY AUTOINCREMENT,
    id     TEXT NOT NULL,
    result BLOB NOT NULL
) STRICT;

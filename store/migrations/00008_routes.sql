-- +goose Up

-- Inputs of durable routes whose answers have not been delivered, oldest first.
CREATE TABLE route_inputs (
    seq    INTEGER PRIMARY KEY AUTOINCREMENT,
    route  TEXT NOT NULL,
    topic  TEXT NOT NULL,
    sealed INTEGER NOT NULL,
    size   INTEGER NOT NULL,
    starts INTEGER NOT NULL DEFAULT 0,
    output TEXT NOT NULL DEFAULT '',
    answer BLOB
) STRICT;

CREATE INDEX route_inputs_by_route ON route_inputs (route, seq, size);

-- Apart, since SQLite copies a whole row to change it.
CREATE TABLE route_payloads (
    seq     INTEGER PRIMARY KEY REFERENCES route_inputs ON DELETE CASCADE,
    payload BLOB NOT NULL
) STRICT;

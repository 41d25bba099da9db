-- +goose Up

-- Models that the agent keeps loaded, in the order of their pinning, and how.
CREATE TABLE pins (
    id      INTEGER PRIMARY KEY,
    name    TEXT NOT NULL,
    version INTEGER NOT NULL,
    options BLOB NOT NULL,
    UNIQUE (name, version),
    FOREIGN KEY (name, version) REFERENCES manifests ON DELETE CASCADE
) STRICT;

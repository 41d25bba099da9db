-- +goose Up

-- A name's row outlives its manifests, so that no version is given out twice.
CREATE TABLE model_names (
    name         TEXT PRIMARY KEY,
    last_version INTEGER NOT NULL
) STRICT;

CREATE TABLE manifests (
    name         TEXT NOT NULL REFERENCES model_names,
    version      INTEGER NOT NULL,
    digest       TEXT NOT NULL,
    size         INTEGER NOT NULL,
    architecture TEXT NOT NULL,
    quantization TEXT NOT NULL,
    context      INTEGER NOT NULL,
    source       TEXT NOT NULL,
    PRIMARY KEY (name, version)
) STRICT;

-- Every source that gave a manifest's content, the latest with the highest id.
-- The stamp tells whether a local source has changed since.
CREATE TABLE origins (
    id      INTEGER PRIMARY KEY,
    name    TEXT NOT NULL,
    version INTEGER NOT NULL,
    origin  TEXT NOT NULL,
    stamp   TEXT NOT NULL,
    UNIQUE (name, version, origin),
    FOREIGN KEY (name, version) REFERENCES manifests ON DELETE CASCADE
) STRICT;

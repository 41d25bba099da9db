-- +goose Up

-- The name of the release that brought a model, or '' for one added here.
ALTER TABLE manifests ADD COLUMN release_name TEXT NOT NULL DEFAULT '';
-- The release's load request.
ALTER TABLE manifests ADD COLUMN load TEXT NOT NULL DEFAULT '';
-- A bare name passes over a withdrawn version.
ALTER TABLE manifests ADD COLUMN withdrawn INTEGER NOT NULL DEFAULT 0;
ALTER TABLE manifests ADD COLUMN damaged INTEGER NOT NULL DEFAULT 0;

-- The pin of a version that a release replaced. A rollback wakes it.
ALTER TABLE pins ADD COLUMN dormant INTEGER NOT NULL DEFAULT 0;

-- Every release that the device has taken up. Rows outlive the models, so that
-- a bad release stays blocked and an old order stays old.
CREATE TABLE releases (
    name    TEXT NOT NULL,
    version INTEGER NOT NULL,
    id      TEXT NOT NULL,
    phase   TEXT NOT NULL,
    reason  TEXT NOT NULL,
    strikes INTEGER NOT NULL,
    stamp   INTEGER NOT NULL,
    offer   TEXT NOT NULL,
    PRIMARY KEY (name, version)
) STRICT;

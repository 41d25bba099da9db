-- +goose Up

-- What load jobs have stated, so that unfinished jobs run again on models of the same shape.
CREATE TABLE stated_loads (
    options BLOB NOT NULL
) STRICT;

INSERT INTO stated_loads VALUES (x'');

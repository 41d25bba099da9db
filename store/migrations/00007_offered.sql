-- +goose Up

-- Whether the result may have reached the broker, after which nothing can take its place.
ALTER TABLE outbox ADD COLUMN offered INTEGER NOT NULL DEFAULT 0;

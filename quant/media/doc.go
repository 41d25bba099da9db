// Package media turns the files that people record into what an encoder takes.
package media

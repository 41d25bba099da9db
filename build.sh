#!/bin/sh
# Builds or tests pipit. Needs only Go, and works from any folder.
set -eu
cd "$(dirname "$0")"

# Without cgo the binary is static.
export CGO_ENABLED=0
# Without the folder's path in it, it is the same wherever it is built.
export GOFLAGS="-trimpath ${GOFLAGS-}"

# build OUTPUT [VARIABLE=VALUE...]
# Only link flags are passed, so builds, tests and go vet share compiled packages.
# Go itself stamps the version, from git.
build() {
	output=dist/$1
	shift
	env "$@" go build -ldflags='-s -w' -o "$output" ./agent/cmd/pipit
	echo "$output"
}

build_native() {
	build pipit GOOS="$(go env GOHOSTOS)" GOARCH="$(go env GOHOSTARCH)"
}

case "${1-}" in
'')
	build_native
	;;
all)
	build_native
	# Each targets its oldest CPU; kernels are chosen at run time.
	build pipit-linux-amd64 GOOS=linux GOARCH=amd64 GOAMD64=v1
	build pipit-linux-arm64 GOOS=linux GOARCH=arm64 GOARM64=v8.0
	build pipit-linux-armv7 GOOS=linux GOARCH=arm GOARM=7
	go -C firmware/system/pack run . "$PWD"
	;;
test)
	shift
	go test ./... "$@"
	;;
*)
	cat >&2 <<-'USAGE'
		usage: ./build.sh                build dist/pipit for this machine
		       ./build.sh all            also dist/pipit-linux-{amd64,arm64,armv7}, tarballs, .deb packages and checksums
		       ./build.sh test [FLAG...] run the tests, with any flags of go test
	USAGE
	exit 2
	;;
esac

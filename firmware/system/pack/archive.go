package main

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"io"
	"os"
	"path"

	"github.com/goreleaser/nfpm/v2"
	"github.com/goreleaser/nfpm/v2/deb"
	"github.com/goreleaser/nfpm/v2/files"
)

const (
	configFile  = "/etc/pipit/config.toml"
	description = "inference agent for edge devices\n" +
		"Runs quantized language, speech and vision models on the CPU, and takes\njobs over MQTT, HTTP and serial ports."
)

func (r release) writeTarball(w io.Writer) error {
	zipped := gzip.NewWriter(w)
	archive := tar.NewWriter(zipped)
	for _, f := range r.files {
		data, err := os.ReadFile(f.source)
		if err == nil {
			err = archive.WriteHeader(&tar.Header{
				Name: path.Join(path.Base(r.program()), f.inTarball), Mode: int64(f.mode), Size: int64(len(data)), ModTime: r.time,
			})
		}
		if err == nil {
			_, err = archive.Write(data)
		}
		if err != nil {
			return err
		}
	}
	return errors.Join(archive.Close(), zipped.Close())
}

func (r release) writeDeb(w io.Writer) error {
	info := &nfpm.Info{
		Name: "pipit", Arch: r.debian, Version: r.version, VersionSchema: "none", MTime: r.time, DisableGlobbing: true,
		Section: "misc", Maintainer: "pipit", Description: description, Homepage: "https://github.com/pipit/pipit",
	}
	info.Depends, info.Recommends = []string{"passwd", "init-system-helpers"}, []string{"ca-certificates"}
	info.Scripts = nfpm.Scripts{PreInstall: system + "preinst", PostInstall: system + "postinst", PreRemove: system + "prerm", PostRemove: system + "postrm"}
	for _, f := range r.files {
		content := &files.Content{Source: f.source, Destination: f.installed, FileInfo: &files.ContentFileInfo{Mode: f.mode, MTime: r.time}}
		if f.installed == configFile { // it may hold passwords, and whoever can read it uses the service
			content.Type, content.FileInfo.Group = files.TypeConfigNoReplace, "pipit"
		}
		info.Contents = append(info.Contents, content)
	}
	return deb.Default.Package(nfpm.WithDefaults(info), w)
}

// Command release builds the weft command for every system, as archives with a list
// of their checksums. Those for this Linux machine and for windows/amd64 also have the libfabric
// provider, which needs libfabric's headers, gcc and mingw. Run it from the module's directory:
//
//	go run ./tools/release v1.2.3
package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
)

var (
	out      = flag.String("out", "dist", "the `directory` for the archives")
	targets  = flag.String("targets", "linux/amd64,linux/arm64,windows/amd64,windows/arm64,darwin/amd64,darwin/arm64", "systems, with commas")
	trimpath = flag.Bool("trimpath", true, "leave this machine's paths out of the programs")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	if flag.NArg() != 1 || !regexp.MustCompile(`^v\d+\.\d+\.\d+(-[\w.]+)?$`).MatchString(flag.Arg(0)) {
		fmt.Fprintln(os.Stderr, "usage: go run ./tools/release [flags] vX.Y.Z")
		flag.PrintDefaults()
		os.Exit(2)
	}
	if err := release(flag.Arg(0)); err != nil {
		log.Fatal("release: ", err)
	}
}

func release(version string) error {
	if err := os.MkdirAll(*out, 0o755); err != nil {
		return err
	}
	var sums bytes.Buffer
	for target := range strings.SplitSeq(*targets, ",") {
		name, archive, err := build(version, target)
		if err == nil {
			err = os.WriteFile(filepath.Join(*out, name), archive, 0o644)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", target, err)
		}
		fmt.Fprintf(io.MultiWriter(&sums, os.Stdout), "%x  %s\n", sha256.Sum256(archive), name)
	}
	return os.WriteFile(filepath.Join(*out, "SHA256SUMS"), sums.Bytes(), 0o644)
}

func compile(env []string, args ...string) error {
	cmd := exec.Command("go", append([]string{"build", fmt.Sprint("-trimpath=", *trimpath)}, args...)...)
	cmd.Env, cmd.Stderr = append(os.Environ(), env...), os.Stderr
	return cmd.Run()
}

// buildProvider leaves out the systems that it has no compiler or libfabric for.
func buildProvider(target string, env []string, dir string) error {
	name := "libweft-fi.so"
	if target == "windows/amd64" {
		name, env = "libfabric.dll", append(env, "CC=x86_64-w64-mingw32-gcc", "CGO_CFLAGS=-O2 -idirafter /usr/include")
	} else if target != "linux/"+runtime.GOARCH {
		return nil
	}
	path := filepath.Join(dir, name)
	if err := compile(append(env, "CGO_ENABLED=1"), "-tags=libfabric", "-buildmode=c-shared", "-ldflags=-s -w", "-o", path, "./cmd/libweft-fi"); err != nil {
		return err
	}
	return os.Remove(strings.TrimSuffix(path, filepath.Ext(path)) + ".h") // of the Go half, which is nobody's business
}

// build returns the archive for one system: the programs, the README and the manual.
func build(version, target string) (name string, archive []byte, err error) {
	goos, goarch, _ := strings.Cut(target, "/")
	stage, err := os.MkdirTemp("", "weft-release")
	if err != nil {
		return "", nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(stage)) }()
	name = strings.Join([]string{"weft", version, goos, goarch}, "-")
	dir := filepath.Join(stage, name)
	readme, err := os.ReadFile("README.md")
	if err == nil {
		err = errors.Join(os.CopyFS(filepath.Join(dir, "docs"), os.DirFS("docs")), os.WriteFile(filepath.Join(dir, "README.md"), readme, 0o644))
	}
	if err != nil {
		return "", nil, err
	}
	system := []string{"GOOS=" + goos, "GOARCH=" + goarch}
	if err := compile(append(system, "CGO_ENABLED=0"), "-ldflags=-s -w -X main.version="+version, "-o", dir, "./cmd/weft"); err != nil {
		return "", nil, err
	}
	if err := buildProvider(target, system, filepath.Join(dir, "libfabric")); err != nil {
		return "", nil, fmt.Errorf("the libfabric provider, which needs libfabric-dev, gcc and gcc-mingw-w64-x86-64 or their equals: %w", err)
	}
	var b bytes.Buffer
	if goos == "windows" {
		w := zip.NewWriter(&b)
		err = errors.Join(w.AddFS(os.DirFS(stage)), w.Close())
		return name + ".zip", b.Bytes(), err
	}
	z := gzip.NewWriter(&b)
	w := tar.NewWriter(z)
	err = errors.Join(w.AddFS(os.DirFS(stage)), w.Close(), z.Close())
	return name + ".tar.gz", b.Bytes(), err
}

package transfer

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"
	"syscall"
)

// A source is an entry to be copied.
type source struct {
	from place
	path string // in from
	name string // as the unpacker is told
	info fs.FileInfo

	// Of a pipe or device that the user has named:
	stream func() (*os.File, error)
	ctx    context.Context // ends the reading of it
}

// findSource follows a symbolic link at path, as far as from allows, unless opts say not to.
func findSource(from place, path string, wantDir bool, opts Options) (*source, error) {
	stat := from.Stat
	if opts.NoFollow && !wantDir {
		stat = from.Lstat
	}
	info, err := stat(path)
	switch {
	case err != nil:
		return nil, reason(err)
	case info.IsDir() && !opts.Recursive:
		return nil, errors.New("is a directory; copy it with -r")
	case wantDir && !info.IsDir():
		return nil, errors.New("not a directory")
	case info.Mode().Type()&^(fs.ModeDir|fs.ModeSymlink) != 0:
		return nil, notCopied(info.Mode())
	}
	return &source{from: from, path: path, info: info}, nil
}

// findLocalSource also takes - and, but for a recursive copy, pipes and devices.
func findLocalSource(path string, opts Options) (*source, error) {
	if path == "-" {
		info, err := os.Stdin.Stat()
		return &source{info: info, stream: func() (*os.File, error) { return os.Stdin, nil }}, reason(err)
	}
	if info, err := os.Stat(path); err == nil && isStream(info) && !opts.Recursive {
		return &source{info: info, stream: func() (*os.File, error) { return os.Open(path) }}, nil
	}
	return findSource(anywhere{}, path, namesDir(Location{Path: path}.slashed()), opts)
}

func isStream(info fs.FileInfo) bool { return info.Mode()&(fs.ModeNamedPipe|fs.ModeDevice) != 0 }

// read returns the bytes of a stream. No context ends a read of a pipe, so another goroutine does that.
func (s *source) read() io.ReadCloser {
	r, w := io.Pipe()
	stop := context.AfterFunc(s.ctx, func() { w.CloseWithError(context.Cause(s.ctx)) })
	go func() {
		defer stop()
		f, err := s.stream()
		if err == nil {
			defer f.Close()
			_, err = io.CopyBuffer(w, struct{ io.Reader }{f}, make([]byte, blockSize))
		}
		w.CloseWithError(err)
	}()
	return r
}

func openRegular(from place, path string) (*os.File, fs.FileInfo, error) {
	// Without O_NONBLOCK, a file just replaced by a named pipe would hang here.
	f, err := from.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	info, err := f.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = notCopied(info.Mode())
	}
	if err != nil {
		f.Close()
		return nil, nil, err
	}
	return f, info, nil
}

func notCopied(mode fs.FileMode) error {
	return fmt.Errorf("is %s; only files, directories and symbolic links are copied", describe(mode))
}

// facts are what a FileInfo holds in a way of each system's own.
type facts struct {
	owned        bool // owner and group are known
	owner, group uint32
	device       uint64
	links        uint64
	sparse       bool
}

var thisUser = os.Geteuid()

// entryOf describes a file, directory or link.
func entryOf(k kind, info fs.FileInfo) record {
	f := factsOf(info)
	r := record{kind: k, mode: info.Mode() & modeBits, modified: info.ModTime(), size: info.Size(), owner: f.owner, group: f.group}
	if runtime.GOOS == "windows" {
		r.mode &^= 0o022 // Go reports every writable file there as writable by all
	}
	if f.owned {
		if r.flags = flagOwned; int64(f.owner) != int64(thisUser) {
			r.flags |= flagForeign
		}
	}
	if f.links > 1 && !info.IsDir() {
		r.flags |= lostHardLinks
	}
	return r
}

// versionOf returns a number that differs for another file, and after any change to this one. It is 0 if there is none.
func versionOf(f *os.File) int64 {
	identity := identityOf(f)
	if identity == "" {
		return 0
	}
	sum := sha256.Sum256([]byte(identity))
	return int64(binary.BigEndian.Uint64(sum[:]) >> 1)
}

//go:build !linux

package pmem

import (
	"io/fs"
	"os"
)

type identity struct{ fs.FileInfo }

func (a identity) same(b identity) bool { return os.SameFile(a.FileInfo, b.FileInfo) }

type sysPath string

func newSysPath(path string) sysPath { return sysPath(path) }

func (p sysPath) identify() (id identity, size int64, err error) {
	return identityOf(statPath(string(p)))
}

func identify(h *os.File) (id identity, size int64, err error) { return identityOf(h.Stat()) }

func identityOf(info fs.FileInfo, err error) (identity, int64, error) {
	if err != nil {
		return identity{}, 0, err
	}
	return identity{info}, info.Size(), nil
}

// Windows does not let a mapped file be cut, and macOS has no such sign that it was.
type canary struct{}

func newCanary(*os.File, int64) (canary, error) { return canary{}, nil }
func (canary) alive() bool                      { return true }
func (canary) close() error                     { return nil }

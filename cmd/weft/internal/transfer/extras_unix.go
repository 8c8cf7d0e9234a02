//go:build unix

package transfer

import (
	"cmp"
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// nextData returns the first stretch of f from off that is no hole.
func nextData(f *os.File, off, size int64) (start, end int64) {
	start, err := f.Seek(off, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) || err == nil && start >= size {
		return size, size
	}
	if err == nil {
		end, err = f.Seek(start, unix.SEEK_HOLE)
	}
	if err != nil || start < off || end <= start {
		return off, size
	}
	return start, min(end, size)
}

// attributeNames lists the extended attributes of f, which include its access control list on Linux.
func attributeNames(f *os.File) []string {
	n, err := unix.Flistxattr(int(f.Fd()), nil)
	if err != nil || n == 0 {
		return nil
	}
	list := make([]byte, 64<<10) // the most there can be
	if n, err = unix.Flistxattr(int(f.Fd()), list); err != nil {
		return nil
	}
	// weft or the system gives every file these.
	return slices.DeleteFunc(strings.Split(string(list[:n]), "\x00"), func(name string) bool {
		return slices.Contains([]string{"", versionAttribute, "security.selinux", "security.ima", "security.evm", "system.nfs4_acl", "com.apple.provenance"}, name)
	})
}

func hasAttributes(f *os.File) bool { return len(attributeNames(f)) > 0 }

func copyAttributes(from, to *os.File) (failure error) {
	_ = unix.Fremovexattr(int(to.Fd()), "system.posix_acl_access") // which it has only if its directory gave it one
	for _, name := range attributeNames(from) {
		value := make([]byte, 64<<10)
		n, err := unix.Fgetxattr(int(from.Fd()), name, value)
		if name == "security.capability" { // as a set-ID bit, it is not for a peer's bytes
			err = os.ErrPermission
		} else if err == nil {
			err = unix.Fsetxattr(int(to.Fd()), name, value[:n], 0)
		}
		failure = cmp.Or(failure, err)
	}
	return failure
}

// versionAttribute holds, on the copy of a large file, the version of its source.
const versionAttribute = "user.weft.source"

func copiedVersion(f *os.File) int64 {
	var b [8]byte
	if n, err := unix.Fgetxattr(int(f.Fd()), versionAttribute, b[:]); err != nil || n != len(b) {
		return 0
	}
	return int64(binary.BigEndian.Uint64(b[:]))
}

func setCopiedVersion(f *os.File, version int64) {
	_ = unix.Fsetxattr(int(f.Fd()), versionAttribute, binary.BigEndian.AppendUint64(nil, uint64(version)), 0) // without it, the next copy reads all of both
}

package transfer

import (
	"cmp"
	"errors"
	"hash/crc32"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"runtime"
	"time"
)

const (
	// resumable is the size from which a file that has arrived in part is kept.
	resumable = 8 << 20
	// lockWait allows for the last copy's session to end.
	lockWait = time.Second
)

// An incoming file grows under a temporary name beside its destination. It holds
// its directory from the offer until it is committed, shelved or discarded.
type incoming struct {
	dir   *directory
	entry record
	spot
	old     fs.FileInfo // what has its name now, or nil
	answer  record
	version int64 // the source's when it was offered

	temp     *os.File // nil until it begins, and if it could not be made
	tempName string
	part     bool // temp has partName, and its lock

	off, resumedAt int64
	sum            uint32
	flushed        int64 // bytes that the disk has been asked to start on
	holes          bool
	lost           uint16
	attrErr        error
}

// consider answers an offer, and returns the file unless it is skipped.
func (d *directory) consider(r record, at spot) (*incoming, record) {
	old, err := d.look(r.name, 0)
	if err != nil {
		d.u.fail(at, err)
		return nil, record{flags: answerSkip}
	} else if old != nil && d.u.NoClobber {
		d.u.tell(at, record{flags: flagExists, size: r.size})
		return nil, record{flags: answerSkip}
	}
	f := &incoming{dir: d, entry: r, spot: at, old: old, version: r.extra}
	if d.hold(); r.flags&flagStream == 0 && !f.compare() && r.size >= resumable && f.openPart(0) {
		if info, err := f.temp.Stat(); err == nil && info.Size() <= r.size {
			if sum, err := d.u.sums.prefix(f.temp, info, info.Size()); err == nil {
				f.answer = record{flags: answerResume, size: info.Size(), sum: sum}
			}
		}
	}
	return f, f.answer
}

// compare reports whether the old file may be the same, and if so makes its checksum the answer. Size and time
// alone prove too little: two cameras' clocks agree, archives round, and some programs put the time back.
func (f *incoming) compare() bool {
	u, r := f.dir.u, f.entry
	if f.old == nil || f.old.Size() != r.size || !u.Checksum && !sameTime(f.old.ModTime(), r.modified) {
		return false
	}
	old, info, err := openRegular(f.dir.root, r.name)
	if err != nil {
		return false
	}
	defer old.Close()
	// A sample will do only for a copy of this very version, and is then a check on the copy.
	whole := r.size <= sampleSize || u.Checksum || f.version == 0 || copiedVersion(old) != f.version
	sum, err := u.sums.file(old, info, whole)
	if err != nil || info.Size() != r.size {
		return false
	}
	if f.answer = (record{flags: answerSample, sum: sum}); whole {
		f.answer.flags = answerWhole
	}
	return true
}

// keepOld ends a file whose bytes are unchanged.
func (f *incoming) keepOld() {
	u, root, r := f.dir.u, f.dir.root, f.entry
	result := record{flags: flagUnchanged, size: r.size}
	if f.answer.flags == answerWhole {
		result.flags, result.sum = result.flags|flagSummed, f.answer.sum
	}
	result.flags |= u.keepOwner(r, f.old, func(owner, group int) error { return root.Lchown(r.name, owner, group) })
	var err error
	if !sameTime(f.old.ModTime(), r.modified) {
		err = root.Chtimes(r.name, time.Time{}, r.modified)
	}
	if f.version != 0 && f.answer.flags == answerWhole {
		if old, info, err := openRegular(root, r.name); err == nil {
			if os.SameFile(info, f.old) && versionOf(old) != f.version { // it may be its own source
				setCopiedVersion(old, f.version)
			}
			old.Close()
		}
	}
	if !sameMode(f.old.Mode().Perm(), r.mode.Perm()) {
		if err = cmp.Or(err, root.Chmod(r.name, r.mode.Perm())); (f.old.Mode()|r.mode)&specialBits != 0 {
			result.flags |= lostSetID
		}
	}
	if err != nil {
		u.fail(f.spot, attributeError(err))
	} else {
		u.tell(f.spot, result)
	}
	if r.size >= resumable {
		f.openPart(0) // one that an earlier copy has left is of no more use
	}
	f.discard()
}

// openPart opens the file in which a large one is gathered, unless another copy or user has it.
func (f *incoming) openPart(create int) bool {
	root, name := f.dir.root, partName(f.entry.name)
	if create != 0 {
		f.dir.touch()
	}
	part, err := root.OpenFile(name, os.O_RDWR|create, 0o600)
	if err != nil {
		return false
	}
	locked := tryLock(part)
	for start := time.Now(); !locked && create == 0 && time.Since(start) < lockWait; locked = tryLock(part) {
		time.Sleep(lockWait / 50)
	}
	info, err1 := part.Stat()
	named, err2 := root.Lstat(name)
	if locked && err1 == nil && err2 == nil && named.Mode().IsRegular() && os.SameFile(info, named) {
		// The name can be foreseen, so in a shared directory another user may have made the file.
		if facts := factsOf(info); create != 0 || facts.links == 1 && (!facts.owned || int64(facts.owner) == int64(thisUser)) {
			f.dir.touch()
			f.temp, f.tempName, f.part = part, name, true
			return true
		}
	}
	if part.Close(); create != 0 && !locked { // as where there are no locks
		_ = root.Remove(name) // at worst it is left, empty
	}
	return false
}

// begin takes the entry as it is now that it is being sent.
func (f *incoming) begin(r record) (err error) {
	r.name = f.entry.name
	f.entry, f.off, f.resumedAt, f.flushed = r, r.extra, r.extra, r.extra
	perm := fs.FileMode(0o600)
	if r.flags&flagStream != 0 {
		if f.entry.size = math.MaxInt64; f.old == nil {
			perm = 0o666 // for the umask to decide
		}
	}
	switch {
	case f.off > 0:
		f.sum = f.answer.sum
	case f.temp != nil:
		if err = f.temp.Truncate(0); err != nil {
			f.temp.Close()
			f.temp = nil
		}
	case r.size >= resumable && (f.openPart(os.O_CREATE|os.O_EXCL) || f.openPart(0) && f.temp.Truncate(0) == nil):
	default:
		f.remove()
		f.dir.touch()
		name := scratchName(rand.Int64())
		if f.temp, err = f.dir.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, perm); err == nil {
			f.tempName = name
		}
	}
	return err
}

// write takes n bytes, or with no b a hole.
func (f *incoming) write(n int64, b []byte) (err error) {
	off := f.off
	if f.off += n; f.temp == nil || n == 0 {
		return nil
	}
	if b == nil {
		if !f.holes {
			allowHoles(f.temp)
		}
		f.sum, f.holes = sumZeros(f.sum, n), true
		return f.temp.Truncate(f.off)
	}
	f.sum = crc32.Update(f.sum, castagnoli, b)
	_, err = f.temp.WriteAt(b, off)
	// Let the disk work during the copy, not only in the final sync.
	if f.off-f.flushed >= 16<<20 {
		startWriteback(f.temp, f.flushed, f.off-f.flushed)
		f.flushed = f.off
	}
	return err
}

// shelve ends a file that is unfinished. What has come of a large one is kept for the next copy.
func (f *incoming) shelve() {
	if f.part && f.temp != nil {
		if info, err := f.temp.Stat(); err == nil && info.Size() > 0 {
			f.tempName = ""
		}
	}
	f.discard()
}

func (f *incoming) discard() {
	f.remove()
	f.dir.release()
}

func (f *incoming) remove() {
	if f.tempName != "" {
		_ = f.dir.root.Remove(f.tempName) // the error that led here is the one to report
	}
	if f.temp != nil {
		f.temp.Close()
	}
	f.temp, f.tempName, f.part = nil, "", false
}

// seal gives the temporary file its attributes, syncs it if asked, and closes it.
func (f *incoming) seal(sync bool) error {
	if f.part {
		// Most of the wait is spent while it can still be resumed. It gives up that name before its lock.
		name := scratchName(rand.Int64())
		if err := f.temp.Sync(); err != nil {
			return err
		} else if err := f.dir.root.Rename(f.tempName, name); err != nil {
			return err
		}
		f.tempName, f.part = name, false
	}
	temp, windows := f.temp, runtime.GOOS == "windows"
	if f.version != 0 {
		setCopiedVersion(temp, f.version)
	}
	if f.setOwner(); !windows {
		f.setModeAndTime(temp.Chmod)
	}
	var err error
	if f.temp = nil; sync {
		err = temp.Sync()
	}
	if err = cmp.Or(err, temp.Close()); windows { // which may set the time of a write as late as the close
		f.setModeAndTime(func(mode fs.FileMode) error { return f.dir.root.Chmod(f.tempName, mode) })
	}
	return err
}

// setOwner carries over what belongs to the name and not to the bytes, as writing into the old file would.
func (f *incoming) setOwner() {
	u, r := f.dir.u, f.entry
	if f.lost = r.flags & lostAny; r.mode&specialBits != 0 {
		f.lost |= lostSetID // a peer does not get to make a program that runs as this user
	}
	if f.old != nil {
		if f.lost |= f.inherit(); f.old.Mode()&specialBits != 0 {
			f.lost |= lostSetID
		}
		if factsOf(f.old).links > 1 {
			f.lost |= lostHardLinks
		}
	}
	if u.Owners {
		if info, err := f.temp.Stat(); err == nil {
			f.lost |= u.keepOwner(r, info, f.temp.Chown)
		}
	}
}

func (f *incoming) setModeAndTime(chmod func(fs.FileMode) error) {
	if r := f.entry; r.flags&flagStream == 0 {
		f.attrErr = cmp.Or(f.dir.root.Chtimes(f.tempName, time.Time{}, r.modified), chmod(r.mode.Perm()))
	} else if f.old != nil {
		f.attrErr = chmod(f.old.Mode().Perm())
	}
}

// commit gives the file its real name, once all of it is on the disk, unless err says that it is not.
func (f *incoming) commit(err error) {
	u, result := f.dir.u, record{flags: flagSummed | f.lost, size: f.entry.size, sum: f.sum, extra: f.resumedAt}
	if err == nil {
		err = f.rename()
	}
	switch {
	case u.NoClobber && errors.Is(err, fs.ErrExist):
		u.tell(f.spot, record{flags: flagExists, size: f.entry.size})
	case err != nil || f.attrErr != nil:
		u.fail(f.spot, cmp.Or(err, attributeError(f.attrErr)))
	default:
		u.tell(f.spot, result)
	}
	f.discard()
}

func (f *incoming) rename() error {
	root := f.dir.root
	if f.dir.u.NoClobber { // something may have come since the offer, and a link never replaces
		if err := root.Link(f.tempName, f.entry.name); err == nil || errors.Is(err, fs.ErrExist) {
			return err
		} else if _, err := root.Lstat(f.entry.name); err == nil {
			return fs.ErrExist
		}
	}
	err := replace(root, f.tempName, f.entry.name)
	if err == nil {
		f.tempName = ""
	}
	return err
}

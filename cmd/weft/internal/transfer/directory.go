package transfer

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

// A directory is one that a copy is writing to. It gets its permissions and
// time when the last thing in it is done, since adding to it needs the one and
// changes the other.
type directory struct {
	u      *unpacker
	parent *directory // nil for the one that the sources go in
	root   *os.Root   // nil if it could not be made
	entry  record
	spot
	before  fs.FileInfo // nil if this copy has made it
	bulk    bool        // it is on the committer's volume
	names   *spellings
	marker  string
	added   bool // something other than the marker
	touched bool
	self    *os.File // once it is touched, if it can be read
	holds   atomic.Int32
}

var errNoParent = errors.New("its directory could not be made")

func (u *unpacker) newDirectory(parent *directory, root *os.Root) *directory {
	d := &directory{u: u, parent: parent, root: root, names: &spellings{}}
	u.open.Add(1)
	if d.hold(); parent != nil {
		parent.hold()
	}
	return d
}

func (d *directory) hold() { d.holds.Add(1) }

func (d *directory) release() {
	for ; d != nil && d.holds.Add(-1) == 0; d = d.parent {
		if d.root != nil {
			if err := d.finish(); err != nil {
				d.u.fail(d.spot, err)
			}
		}
		d.u.open.Add(-1)
	}
}

// isCopy is false for the destination itself, whose attributes are not a source's to set.
func (d *directory) isCopy() bool { return d.parent != nil && d.entry.name != "." }

// touch comes before anything is added to d.
func (d *directory) touch() {
	if d.added = true; d.touched {
		return
	}
	if d.touched = true; d.isCopy() && d.before != nil && d.before.Mode()&0o200 == 0 {
		// An earlier copy has made it read-only, and this one will again. Any failure shows in what follows.
		_ = d.parent.root.Chmod(d.entry.name, d.before.Mode()|0o200)
	}
	if f, err := d.root.Open("."); err == nil {
		d.self = f
		announce(f)
	}
}

func (d *directory) finish() (err error) {
	if d.marker != "" {
		err = d.root.Remove(d.marker)
	}
	if d.self != nil {
		defer d.self.Close()
		if d.before != nil {
			sweep(d.root, d.self)
		}
	}
	d.root.Close()
	if d.isCopy() {
		err = cmp.Or(err, attributeError(d.setAttributes()))
	}
	if d.self == nil || runtime.GOOS == "windows" || d.bulk && d.u.commits.inBulk() {
		return err
	}
	// This makes the renames in it durable, where that can be asked for.
	if synced := d.self.Sync(); !errors.Is(synced, syscall.EINVAL) && !errors.Is(synced, errors.ErrUnsupported) {
		err = cmp.Or(err, synced)
	}
	return err
}

// setAttributes changes only what differs, and takes no set-group or sticky bit away.
func (d *directory) setAttributes() (err error) {
	in, want := d.parent.root, d.entry
	now, err := in.Lstat(want.name)
	if err != nil {
		return err
	}
	var lost uint16
	if d.before == nil {
		lost = want.flags & lostAny
	}
	if d.before != nil && d.u.NoClobber {
		if want.mode, want.modified = d.before.Mode()&modeBits, d.before.ModTime(); d.added {
			want.modified = now.ModTime()
		}
	} else {
		lost |= d.u.keepOwner(want, now, func(owner, group int) error { return in.Lchown(want.name, owner, group) })
	}
	if !sameTime(now.ModTime(), want.modified) {
		err = in.Chtimes(want.name, time.Time{}, want.modified)
	}
	if mode := want.mode | now.Mode()&specialBits; !sameMode(mode, now.Mode()) {
		err = cmp.Or(err, in.Chmod(want.name, mode))
		if mode&specialBits != 0 { // which a system may drop without a word
			if after, err := in.Lstat(want.name); err == nil && after.Mode()&specialBits != mode&specialBits {
				lost |= lostSetID
			}
		}
	}
	if d.before != nil && errors.Is(err, fs.ErrPermission) { // a shared one, whose owner is somebody else
		lost, err = lost|lostModeOrTime, nil
	}
	if lost != 0 {
		d.u.tell(d.spot, record{flags: flagDir | lost})
	}
	return err
}

// sameTime allows for Windows, whose times have seven digits.
func sameTime(a, b time.Time) bool { return a.Truncate(100).Equal(b.Truncate(100)) }

func sameMode(a, b fs.FileMode) bool {
	if runtime.GOOS == "windows" {
		return (a^b)&(0o200|specialBits) == 0
	}
	return (a^b)&modeBits == 0
}

// keepOwner gives something that is now as info says the owner of its source, if that was asked for.
func (u *unpacker) keepOwner(source record, info fs.FileInfo, chown func(owner, group int) error) (lost uint16) {
	switch now := factsOf(info); {
	case !u.Owners || source.flags&flagOwned == 0 || now.owned && now.owner == source.owner && now.group == source.group:
	case thisUser == 0 && chown(int(source.owner), int(source.group)) == nil:
	case thisUser == 0 || source.flags&flagForeign != 0: // one's own files stay one's own
		return lostOwner
	}
	return 0
}

func attributeError(err error) error {
	if err != nil {
		return fmt.Errorf("copied, but without its permissions or time: %w", reason(err))
	}
	return nil
}

// mark lets a packer on the same file system recognise d. If d takes no new
// files, each entry will say so.
func (d *directory) mark(id int64) {
	d.touch()
	d.added = false
	if f, err := d.root.OpenFile(scratchName(id), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		f.Close()
		d.marker = scratchName(id)
	}
}

// look claims name, and returns what has it now, if anything does. Unless that is to be left alone, it must have
// the type wanted. So a link is never followed, and neither it nor a device is ever replaced by a file.
func (d *directory) look(name string, want fs.FileMode) (fs.FileInfo, error) {
	if d.root == nil {
		return nil, errNoParent
	}
	if name != "." {
		if err := checkName(name); err != nil {
			return nil, err
		} else if isScratch(name) {
			return nil, errors.New("such names are for unfinished copies; choose another")
		} else if err := d.claim(name); err != nil {
			return nil, err
		}
	}
	if d.isCopy() && d.before == nil {
		return nil, nil // nobody else may write to it yet
	}
	info, err := d.root.Lstat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err == nil && info.Mode().Type() != want && (!d.u.NoClobber || want == fs.ModeDir):
		return nil, fmt.Errorf("will not replace %s with %s", describe(info.Mode()), describe(want))
	}
	return info, err
}

// createDir returns a directory even with an error.
func (d *directory) createDir(r record, at spot) (sub *directory, err error) {
	sub = d.u.newDirectory(d, nil)
	if sub.entry, sub.spot = r, at; r.name == "." {
		sub.names = d.names
	}
	if sub.before, err = d.look(r.name, fs.ModeDir); err == nil && sub.before == nil {
		d.touch()
		perm := r.mode.Perm()&^0o022 | 0o700 // near enough, if the copy is killed
		if d.u.Owners {
			perm = 0o700 // its group is not yet the one that those are for
		}
		if err = d.root.Mkdir(r.name, perm); errors.Is(err, fs.ErrExist) { // another copy was first
			sub.before, err = d.root.Lstat(r.name)
		}
	}
	if err == nil {
		sub.root, err = d.root.OpenRoot(r.name)
	}
	sub.bulk = d.bulk && (sub.before == nil || factsOf(sub.before).device == d.u.commits.device)
	return sub, err
}

// link makes a symbolic link. Its target is only text here: nothing in a copy follows it.
func (d *directory) link(r record, at spot) {
	result := record{flags: flagLink, text: r.text}
	old, err := d.look(r.name, fs.ModeSymlink)
	switch target := filepath.FromSlash(r.text); {
	case err != nil:
	case r.text == "" || strings.Contains(r.text, "\x00"):
		err = errors.New("a symbolic link needs a target")
	case old != nil && d.u.NoClobber:
		result.flags |= flagExists
	default:
		if old != nil {
			if now, _ := d.root.Readlink(r.name); now == target {
				result.flags |= flagUnchanged
				break
			}
		}
		var lost uint16
		lost, err = d.makeLink(r, target, old != nil)
		result.flags |= lost
	}
	if err != nil {
		d.u.fail(at, err)
	} else {
		d.u.tell(at, result)
	}
}

func (d *directory) makeLink(r record, target string, replacing bool) (lost uint16, err error) {
	d.touch()
	name := r.name
	if replacing {
		name = scratchName(rand.Int64())
	}
	if err := d.root.Symlink(target, name); err != nil {
		return 0, fmt.Errorf("cannot make a symbolic link: %w", reason(err))
	}
	if replacing {
		if err := d.root.Rename(name, r.name); err != nil {
			_ = d.root.Remove(name) // the rename's error is the one to report
			return 0, err
		}
	}
	info, err := d.root.Lstat(r.name)
	if err != nil { // as under Wine, which only pretends
		return 0, errors.New("cannot make a symbolic link: this file system has none")
	}
	if d.self != nil {
		err = setLinkTime(d.self, r.name, r.modified)
	}
	return d.u.keepOwner(r, info, func(owner, group int) error { return d.root.Lchown(r.name, owner, group) }), attributeError(err)
}

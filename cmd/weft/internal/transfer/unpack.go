package transfer

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync/atomic"
)

// A target is where the sources of a copy go.
type target struct {
	Options
	in    place
	path  string
	slash bool       // path was written as a directory
	name  string     // of a download's one source; an upload names its own
	names *spellings // of all sources so far
}

// resolve applies cp's rules. It returns the directory that sources go in and, if that is not path, their one name there.
func (t *target) resolve(first kind) (dir, name string, err error) {
	stat, path, isDir := t.in.Stat, t.path, first == kindDir
	if first == kindLink && !t.slash && !t.intoDir {
		stat = t.in.Lstat // the last copy may have made that link, and then a peer chose where it leads
	} else if _, local := t.in.(anywhere); local {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			path = resolved // as cp does, write through a link that the user named
		}
	}
	info, err := stat(t.path)
	switch {
	case err == nil && info.IsDir():
		return t.path, "", nil
	case err == nil && (t.slash || t.intoDir):
		return "", "", errors.New("not a directory")
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return "", "", reason(err)
	case t.intoDir || t.slash && !isDir:
		return "", "", errors.New("no such directory")
	}
	dir, name = filepath.Split(path)
	if dir == "" {
		dir = "."
	}
	return dir, name, checkName(name)
}

// A destinationError is trouble at the destination that ends the whole copy.
type destinationError struct{ error }

func (e destinationError) Unwrap() error { return e.error }

// An unpacker turns records into files. Trouble with one entry is reported and
// the copy goes on; its methods fail only when the copy cannot.
type unpacker struct {
	*target
	blocks   blockReader
	progress Progress
	report   func(record) // takes kindResult records, from many goroutines
	inside   uint16       // flagInside, or 0
	sums     summer
	commits  *committer

	dirs   []*directory // where the walk is: first the one that the sources go in
	open   atomic.Int32 // all directories that are not finished
	wanted []*incoming  // the files that were not skipped, oldest first
	file   *incoming    // the one that is arriving, if any
}

// maxUnfinished is how many directories may wait for their files, each with up to two descriptors. More make for fewer syncs.
var maxUnfinished = int(min(max(descriptorLimit()/32, maxHeld+8), 512))

// A spot is an entry's place in the copy.
type spot struct {
	source uint32
	path   string // below that
}

// unpack returns once every whole file is in place, and every other is removed or kept to be resumed.
func unpack(in blockReader, to *target, progress Progress, report func(record)) error {
	u := &unpacker{target: to, blocks: in, progress: progress, report: report, sums: summer{busy: in.busy}, commits: newCommitter()}
	err := readBlocks(in, u.record)
	if u.file != nil {
		u.file.shelve()
	}
	for _, f := range u.wanted {
		f.shelve()
	}
	for len(u.dirs) > 0 {
		u.leave()
	}
	if synced := u.commits.close(); err == nil && synced != nil {
		return destinationError{fmt.Errorf("copied, but not known to be on disk: %w", reason(synced))}
	}
	return err
}

func (u *unpacker) tell(at spot, r record) {
	r.kind, r.flags, r.source, r.name = kindResult, r.flags|u.inside, at.source, at.path
	u.report(r)
}

// fail reports trouble at the destination, and failSource any other.
func (u *unpacker) fail(at spot, err error) {
	if errors.As(err, new(clash)) {
		u.failSource(at, err.Error())
	} else if !errors.Is(err, errNoParent) { // which was reported once for all
		u.tell(at, record{flags: flagThere, text: reason(err).Error()})
	}
}

func (u *unpacker) failSource(at spot, problem string) { u.tell(at, record{text: problem}) }

func (u *unpacker) record(r record, data []byte) error {
	switch f := u.file; {
	case f != nil && (r.kind == kindData || r.kind == kindHole):
		return u.data(r.size, data)
	case f != nil && r.kind == kindFileEnd:
		return u.endFile(r)
	case f != nil:
	case r.kind == kindDir || r.kind == kindOffer || r.kind == kindLink || r.kind == kindOmitted:
		return u.entry(r)
	case r.kind == kindDirEnd && len(u.dirs) > 1:
		if r.text != "" {
			u.failSource(u.current().spot, r.text)
		}
		u.leave()
		return nil
	case (r.kind == kindFile || r.kind == kindUnsent) && len(u.wanted) > 0:
		u.file, u.wanted = u.wanted[0], u.wanted[1:]
		return u.beginFile(r)
	case r.kind == kindEnd && len(u.dirs) == 1 && len(u.wanted) == 0:
		return nil
	}
	return unexpected(r)
}

func (u *unpacker) current() *directory { return u.dirs[len(u.dirs)-1] }

func (u *unpacker) leave() {
	dir := u.current()
	u.dirs = u.dirs[:len(u.dirs)-1]
	u.commits.background(dir.release)
}

func (u *unpacker) entry(r record) (err error) {
	at, top := spot{source: r.source}, len(u.dirs) < 2
	if top {
		r.name, err = u.top(r)
	} else if at.path = below(u.current().path, r.name); !isElement(r.name) {
		err = protocolErrorf("%q is not a file name", r.name)
	}
	switch {
	case err != nil:
		return err
	case r.kind == kindOmitted && top:
		u.failSource(at, r.text)
	case r.kind == kindOmitted:
		u.failSource(at, "skipped: "+r.text)
	case len(u.dirs)-1 > maxDepth || len(at.path) > maxPath:
		return protocolErrorf("the tree is too deep")
	case r.kind == kindDir:
		return u.enter(r, at, top)
	case r.kind == kindLink:
		u.current().link(r, at)
	case len(u.wanted) >= maxOffers:
		return protocolErrorf("it has offered more than %d files at once", maxOffers)
	default:
		f, answer := u.current().consider(r, at)
		if answer.kind = kindAnswer; f != nil {
			u.wanted = append(u.wanted, f)
		} else {
			u.progress.Add(r.size)
		}
		u.blocks.queue(answer)
	}
	return nil
}

// top returns the name of a source, and for the first opens the destination.
func (u *unpacker) top(r record) (name string, err error) {
	isDir, download := r.kind == kindDir, u.name != ""
	if download && r.name != "" || isDir && !u.Recursive || r.kind == kindLink && !u.NoFollow || len(u.dirs) > 0 && (download || u.inside == 0) {
		return "", unexpected(r)
	}
	if len(u.dirs) == 0 {
		var dir string
		if dir, name, err = u.resolve(r.kind); err != nil {
			return "", destinationError{err}
		}
		root, err := u.in.OpenRoot(dir)
		if err != nil {
			return "", destinationError{fmt.Errorf("cannot open its directory: %w", reason(err))}
		}
		u.dirs = append(u.dirs, u.newDirectory(nil, root))
		u.current().names, u.current().bulk = u.names, u.commits.openVolume(root)
		if r.kind == kindOffer {
			u.progress.Start(r.size)
		} else {
			u.progress.Start(-1)
		}
		if name != "" {
			return name, nil
		}
		u.inside = flagInside
	}
	switch name = u.name + r.name; {
	case name == "" && r.flags&flagStream != 0:
		return "", destinationError{errors.New("is a directory, and standard input has no name; add one")}
	case !isElement(name) && (name != "." || !isDir && r.kind != kindOmitted):
		return "", destinationError{checkName(name)}
	}
	return name, nil
}

// enter opens a directory. One that fails is opened too, as a stand-in that swallows its part of the stream.
func (u *unpacker) enter(r record, at spot, top bool) error {
	crowded := func() bool { return int(u.open.Load())-len(u.dirs) > maxUnfinished }
	if crowded() {
		if u.commits.drain(); crowded() {
			return protocolErrorf("its offers hold too many directories open")
		}
	}
	dir, err := u.current().createDir(r, at)
	if u.dirs = append(u.dirs, dir); err != nil {
		u.fail(at, err)
	} else if top {
		dir.mark(r.size)
	}
	return nil
}

func (u *unpacker) beginFile(r record) error {
	f := u.file
	switch {
	case r.kind == kindUnsent && r.text != "":
		u.failSource(f.spot, r.text)
		f.shelve()
	case r.kind == kindUnsent && (f.answer.flags == answerSample || f.answer.flags == answerWhole):
		u.progress.Add(f.entry.size)
		f.keepOld()
	case r.kind == kindFile && r.extra <= r.size && (r.extra == 0 || f.answer.flags == answerResume && r.extra == f.answer.size):
		u.progress.Add(r.extra)
		if err := f.begin(r); err != nil {
			u.fail(f.spot, err)
		}
		return nil
	default:
		return unexpected(r)
	}
	u.file = nil
	return nil
}

// data takes n bytes, or with no b a hole.
func (u *unpacker) data(n int64, b []byte) error {
	f := u.file
	if n > f.entry.size-f.off {
		return protocolErrorf("data runs past the end of its file")
	}
	u.progress.Add(n)
	if err := f.write(n, b); err != nil {
		// A disk that is full or failing will not take the other files either.
		u.file = nil
		f.discard()
		if f.path == "" && !u.intoDir {
			return destinationError{reason(err)}
		}
		return destinationError{fmt.Errorf("%s: %w", cmp.Or(f.path, f.entry.name), reason(err))}
	}
	return nil
}

func (u *unpacker) endFile(end record) error {
	f := u.file
	if f.entry.flags&flagStream != 0 {
		f.entry.size = f.off
	}
	if end.text == "" && f.off != f.entry.size {
		return protocolErrorf("a file ends %d bytes early", f.entry.size-f.off)
	}
	u.file = nil
	if f.temp == nil { // reported when it began
		f.discard()
	} else if err := endProblem(end, f.sum); err != nil {
		u.failSource(f.spot, err.Error())
		f.discard()
	} else {
		u.commits.add(f)
	}
	return nil
}

package transfer

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
)

// offersPerBlock keeps the unpacker at work while the walk goes on.
const offersPerBlock = 256

// A packer writes sources as records. Trouble with one entry goes into the
// stream, for the unpacker to report; its methods fail only when out does.
type packer struct {
	out      blockWriter
	progress Progress
	block    []byte // the records so far, in out's buffer; nil between blocks
	offers   int    // in block
	marker   int64
	source   uint32 // the one being walked
	sums     summer

	offered []offer // oldest first
	held    int     // directories that only offered keeps open
}

// An offer is a file that waits for its answer.
type offer struct {
	source
	dir *walked // nil at the top
}

// A walked directory stays open until its last offer has been dealt with.
type walked struct {
	root   *os.Root
	offers int
	left   bool // by the walk
}

func pack(sources []*source, out blockWriter, progress Progress) error {
	p := &packer{out: out, progress: progress, marker: rand.Int64()}
	p.sums.busy = func() error {
		if err := p.put(record{kind: kindBusy}); err != nil {
			return err
		}
		return p.flush()
	}
	defer func() {
		for _, o := range p.offered {
			p.release(o.dir)
		}
	}()
	for i, s := range sources {
		p.source = uint32(i)
		if err := p.entry(*s, nil, "", 0); err != nil {
			return err
		}
	}
	if err := p.catchUp(0); err != nil {
		return err
	}
	if err := p.put(record{kind: kindEnd}); err != nil {
		return err
	}
	return p.settle()
}

// reserve makes room for n more bytes in the block.
func (p *packer) reserve(n int) error {
	if cap(p.block)-len(p.block) >= n {
		return nil
	}
	if err := p.flush(); err != nil {
		return err
	}
	buf, err := p.out.next()
	if err == nil {
		p.block = buf[:0:len(buf)]
	}
	return err
}

func (p *packer) flush() error {
	n := len(p.block)
	if p.block, p.offers = nil, 0; n == 0 {
		return nil
	}
	return p.out.send(n)
}

// settle returns once the unpacker has seen everything so far.
func (p *packer) settle() error {
	if err := p.flush(); err != nil {
		return err
	}
	return p.out.drain()
}

func (p *packer) put(r record) error {
	if err := p.reserve(maxRecord); err != nil {
		return err
	}
	p.block = r.appendTo(p.block)
	return nil
}

func (p *packer) putEntry(r record, name string) error {
	r.name, r.source = name, p.source
	return p.put(r)
}

func (p *packer) omit(name string, why error) error {
	return p.putEntry(record{kind: kindOmitted, text: reason(why).Error()}, name)
}

// entry packs s, which lies at path below its top.
func (p *packer) entry(s source, parent *walked, path string, depth int) error {
	switch mode := s.info.Mode(); {
	case s.stream != nil:
		return p.offer(s, parent, record{kind: kindOffer, flags: flagStream})
	case mode.IsDir():
		return p.dir(s, path, depth)
	case mode.IsRegular():
		r := entryOf(kindOffer, s.info)
		if r.size > sampleSize {
			if f, _, err := openRegular(s.from, s.path); err == nil { // otherwise sending it will say why not
				r.extra = versionOf(f)
				f.Close()
			}
		}
		return p.offer(s, parent, r)
	case mode&fs.ModeSymlink != 0:
		target, err := s.from.Readlink(s.path)
		if err == nil && len(target) > maxPath {
			err = fmt.Errorf("its target has more than %d bytes", maxPath)
		}
		if err != nil {
			return p.omit(s.name, err)
		}
		r := entryOf(kindLink, s.info)
		r.text = filepath.ToSlash(target)
		return p.putEntry(r, s.name)
	}
	return p.omit(s.name, notCopied(s.info.Mode()))
}

func (p *packer) offer(s source, dir *walked, r record) error {
	if err := p.putEntry(r, s.name); err != nil {
		return err
	}
	if p.offered = append(p.offered, offer{s, dir}); dir != nil {
		dir.offers++
	}
	if p.offers++; p.offers >= offersPerBlock {
		if err := p.flush(); err != nil {
			return err
		}
	}
	return p.catchUp(maxOffers - 1)
}

// catchUp deals with the offers that have their answers, and waits for more until at most so many are left.
func (p *packer) catchUp(atMost int) error {
	for len(p.offered) > 0 {
		if !p.out.answered() {
			if len(p.offered) <= atMost && p.held < maxHeld {
				return nil
			}
			if err := p.flush(); err != nil {
				return err
			}
		}
		answer, err := p.out.answer()
		if err != nil {
			return err
		}
		o := p.offered[0]
		p.offered = p.offered[1:]
		err = p.respond(o.source, answer)
		if p.release(o.dir); err != nil {
			return err
		}
	}
	return nil
}

func (p *packer) release(dir *walked) {
	if dir == nil {
		return
	}
	if dir.offers--; dir.offers == 0 && dir.left {
		p.held--
		dir.root.Close()
	}
}

func (p *packer) dir(s source, path string, depth int) error {
	root, err := s.from.OpenRoot(s.path)
	if err != nil {
		return p.omit(s.name, err)
	}
	dir := &walked{root: root, offers: 1} // the walk's own
	err = p.walk(s, dir, path, depth)
	dir.left = true
	p.held++
	if p.release(dir); err != nil {
		return err
	}
	return p.catchUp(maxOffers - 1)
}

func (p *packer) walk(s source, dir *walked, path string, depth int) error {
	if depth > 0 && p.isDestination(dir.root) {
		return p.omit(s.name, errIntoItself)
	}
	r := entryOf(kindDir, s.info)
	list, listErr := dir.root.Open(".")
	if r.size = p.marker; listErr == nil {
		defer list.Close()
		if hasAttributes(list) {
			r.flags |= lostAttributes
		}
	}
	if err := p.putEntry(r, s.name); err != nil {
		return err
	}
	if depth == 0 {
		if err := p.settle(); err != nil { // now the marker is in place
			return err
		}
		if p.isDestination(dir.root) {
			listErr = errIntoItself
		}
	}
	for listErr == nil {
		var names []string
		names, listErr = list.Readdirnames(256) // in batches: a directory can be any size
		for _, name := range names {
			if err := p.child(dir, name, below(path, name), depth+1); err != nil {
				return err
			}
		}
	}
	end := record{kind: kindDirEnd}
	if !errors.Is(listErr, io.EOF) {
		end.text = reason(listErr).Error()
	}
	return p.put(end)
}

func (p *packer) child(dir *walked, name, path string, depth int) error {
	switch {
	case isScratch(name): // what another copy has left unfinished
		return nil
	case depth > maxDepth || len(path) > maxPath:
		return p.omit(name, fmt.Errorf("lies more than %d levels or %d bytes of path deep", maxDepth, maxPath))
	}
	info, err := dir.root.Lstat(name)
	if err != nil {
		return p.omit(name, err)
	}
	return p.entry(source{from: dir.root, path: name, name: name, info: info}, dir, path, depth)
}

var errIntoItself = errors.New("cannot copy a directory into itself")

// isDestination looks for the marker that the unpacker keeps in its top
// directory. The two may share a file system, and would then never finish.
func (p *packer) isDestination(dir *os.Root) bool {
	_, err := dir.Lstat(scratchName(p.marker))
	return err == nil
}

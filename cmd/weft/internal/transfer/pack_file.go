package transfer

import (
	"context"
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
)

var errChanged = errors.New("the source changed while it was being copied")

// respond does what the unpacker has asked for a file.
func (p *packer) respond(s source, answer record) error {
	switch {
	case answer.flags == answerSkip:
		p.progress.Add(s.info.Size())
		return nil
	case s.stream != nil:
		return p.sendStream(s)
	}
	f, info, err := openRegular(s.from, s.path)
	if err != nil {
		return p.put(record{kind: kindUnsent, text: reason(err).Error()})
	}
	defer f.Close()
	// Where a checksum cannot be taken, sending the file says why.
	var from int64
	var sum uint32
	switch {
	case answer.flags == answerResume && answer.size <= info.Size():
		if sum, err = p.sums.prefix(f, info, answer.size); err == nil && sum == answer.sum {
			from = answer.size
		} else {
			sum = 0
		}
	case answer.flags != answerSend && answer.flags != answerResume && sameStamp(info, s.info):
		if sum, err := p.sums.file(f, info, answer.flags == answerWhole); err == nil && sum == answer.sum && !beyondEnd(f, info) {
			p.progress.Add(info.Size())
			return p.put(record{kind: kindUnsent})
		}
	}
	return p.sendFile(f, info, from, sum)
}

// sendFile starts at off, before which f has the given sum.
func (p *packer) sendFile(f *os.File, info fs.FileInfo, off int64, sum uint32) error {
	r := entryOf(kindFile, info)
	if r.extra = off; hasAttributes(f) {
		r.flags |= lostAttributes
	}
	if err := p.put(r); err != nil {
		return err
	}
	p.progress.Add(off)
	var trouble error
	for start, end := range extents(f, info, off, info.Size()) {
		if hole := start - off; hole > 0 {
			if err := p.put(record{kind: kindHole, size: hole}); err != nil {
				return err
			}
			sum = sumZeros(sum, hole)
			p.progress.Add(hole)
		}
		for off = start; off < end && trouble == nil; {
			data, err := p.room(end - off)
			if err != nil {
				return err
			}
			if _, trouble = f.ReadAt(data, off); trouble != nil {
				break
			}
			if sum, off = p.putData(data, sum), off+int64(len(data)); off < info.Size() {
				trouble = checkUnchanged(f, info) // no use sending the rest
			}
		}
		if trouble != nil {
			break
		}
	}
	if errors.Is(trouble, io.EOF) || trouble == nil && beyondEnd(f, info) {
		trouble = errChanged
	} else if trouble == nil {
		trouble = checkUnchanged(f, info)
	}
	return p.endFile(sum, trouble)
}

func (p *packer) sendStream(s source) error {
	if err := p.put(record{kind: kindFile, flags: flagStream}); err != nil {
		return err
	}
	in := s.read()
	defer in.Close()
	for sum := uint32(0); ; {
		if err := p.flush(); err != nil { // a slow pipe must not look like a stalled client
			return err
		}
		data, err := p.room(blockSize)
		if err != nil {
			return err
		}
		n, trouble := in.Read(data)
		switch sum = p.putData(data[:n], sum); {
		case s.ctx.Err() != nil: // which may also be why the writer has stopped
			return context.Cause(s.ctx)
		case trouble == io.EOF:
			return p.endFile(sum, nil)
		case trouble != nil:
			return p.endFile(sum, trouble)
		}
	}
}

// room returns where up to n bytes of a file may be read to: straight into the block, behind room for their record.
func (p *packer) room(n int64) ([]byte, error) {
	if err := p.reserve(bareLen + 1); err != nil {
		return nil, err
	}
	data := p.block[len(p.block)+bareLen : cap(p.block)]
	return data[:min(int64(len(data)), n)], nil
}

// putData adds what has been read into room, and returns sum extended by it.
func (p *packer) putData(data []byte, sum uint32) uint32 {
	p.block = record{kind: kindData, size: int64(len(data))}.appendTo(p.block)
	p.block = p.block[:len(p.block)+len(data)]
	p.progress.Add(int64(len(data)))
	return crc32.Update(sum, castagnoli, data)
}

func (p *packer) endFile(sum uint32, trouble error) error {
	end := record{kind: kindFileEnd, sum: sum}
	if trouble != nil {
		end.text = reason(trouble).Error()
	}
	return p.put(end)
}

func sameStamp(a, b fs.FileInfo) bool { return a.Size() == b.Size() && a.ModTime().Equal(b.ModTime()) }

func checkUnchanged(f *os.File, before fs.FileInfo) error {
	now, err := f.Stat()
	if err == nil && !sameStamp(now, before) {
		return errChanged
	}
	return err
}

// beyondEnd also catches files, like those in /proc, that hold more than their size.
func beyondEnd(f *os.File, info fs.FileInfo) bool {
	var more [1]byte
	n, _ := f.ReadAt(more[:], info.Size())
	return n > 0
}

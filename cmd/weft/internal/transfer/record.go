package transfer

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"time"
)

type kind uint8

const (
	// Records in a block. An entry has name, mode, modified and owner, and source counts the copy's sources from 0.
	kindDir     kind = iota + 1 // an entry; size is the marker's id. Entries follow, then kindDirEnd.
	kindDirEnd                  // text, if the listing is incomplete
	kindOffer                   // an entry that is a file: size; extra is its version, if it is larger than a sample
	kindLink                    // an entry; text is the target
	kindOmitted                 // name, source; text says why it is not sent
	kindUnsent                  // the oldest file that is wanted is unchanged, or text says why it is not sent
	kindFile                    // it is sent, as this entry, from offset extra. kindData and kindHole follow, then kindFileEnd.
	kindData                    // size bytes of the file come next
	kindHole                    // size bytes of it are a hole
	kindFileEnd                 // sum, or text if the file must be dropped
	kindEnd                     // there is no more
	kindBusy                    // nothing, in a block or a message: this side is reading a long file

	// Records in a message.
	kindPut    // text is the destination; flags are the Options
	kindGet    // text is the source; flags are the Options
	kindReady  // text is the ring's marshalled RemoteRegion
	kindFilled // the next slot holds size bytes
	kindFreed  // the oldest slot may be filled again
	kindAnswer // to the oldest offer: flags are one of the answers
	kindResult // source; name is a path below it; size, sum and extra as in a Result; text is the problem or target
	kindDone   // everything is on disk
	kindFailed // text

	kindLimit
)

// The flags of an entry.
const (
	flagStream  = 1 << iota // the file is a pipe or device, with no size, mode or time
	flagOwned               // owner and group are known
	flagForeign             // and the owner is not the packer's user
)

// The flags of a result.
const (
	flagInside    = 1 << iota // the destination was a directory, and the source went inside it
	flagThere                 // the problem is at the destination
	flagUnchanged             // the file or link was there already
	flagExists                // something was, and is left alone
	flagSummed                // sum is that of the whole file
	flagLink
	flagDir
)

// What is not kept, in the flags of an entry or a result.
const (
	lostOwner = 1 << (8 + iota)
	lostSetID
	lostAttributes
	lostHardLinks
	lostModeOrTime

	lostAny = 0xff00
)

// The answers to an offer.
const (
	answerSend   = iota
	answerSkip   // nothing more is said of it
	answerSample // send it unless its sample has this sum
	answerWhole  // send it unless all of it has this sum
	answerResume // send it, from size if what comes before has this sum
	answerLimit
)

// A record is, in big-endian order:
//
//	kind:1 zero:1 flags:2 len(name):2 len(text):2 size:8 extra:8 seconds:8 nanoseconds:4
//	mode:4 owner:4 group:4 source:4 sum:4
//	name text
//	CRC32C of all the above:4
type record struct {
	kind         kind
	flags        uint16
	size, extra  int64
	modified     time.Time
	mode         fs.FileMode // within modeBits
	owner, group uint32
	source       uint32
	sum          uint32
	name         string
	text         string
}

const (
	specialBits = fs.ModeSetuid | fs.ModeSetgid | fs.ModeSticky
	modeBits    = fs.ModePerm | specialBits

	headerLen = 56
	bareLen   = headerLen + crc32.Size // a record with no name or text
	maxRecord = bareLen + 2*maxPath
)

var (
	castagnoli  = crc32.MakeTable(crc32.Castagnoli)
	errProtocol = errors.New("the peer broke the copy protocol")
)

func protocolErrorf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", errProtocol, fmt.Sprintf(format, args...))
}

func unexpected(r record) error {
	return protocolErrorf("a record of kind %d is out of place", r.kind)
}

// appendTo cuts name and text to maxPath bytes. Callers refuse longer paths
// first, so only the wording of a report can be cut.
func (r record) appendTo(b []byte) []byte {
	name, text := r.name[:min(len(r.name), maxPath)], r.text[:min(len(r.text), maxPath)]
	start, be := len(b), binary.BigEndian
	b = be.AppendUint16(append(b, byte(r.kind), 0), r.flags)
	b = be.AppendUint16(b, uint16(len(name)))
	b = be.AppendUint16(b, uint16(len(text)))
	for _, n := range [...]int64{r.size, r.extra, r.modified.Unix()} {
		b = be.AppendUint64(b, uint64(n))
	}
	for _, n := range [...]uint32{uint32(r.modified.Nanosecond()), uint32(r.mode & modeBits), r.owner, r.group, r.source, r.sum} {
		b = be.AppendUint32(b, n)
	}
	b = append(append(b, name...), text...)
	return be.AppendUint32(b, crc32.Checksum(b[start:], castagnoli))
}

// parseRecord reads each field once and copies it, because b may be memory that
// the peer can still write to.
func parseRecord(b []byte) (r record, rest []byte, err error) {
	if len(b) < bareLen {
		return record{}, nil, protocolErrorf("a record is cut off")
	}
	be := binary.BigEndian
	nameLen, textLen := int(be.Uint16(b[4:])), int(be.Uint16(b[6:]))
	end := headerLen + nameLen + textLen
	switch {
	case nameLen > maxPath || textLen > maxPath:
		return record{}, nil, protocolErrorf("a record is too long")
	case len(b) < end+crc32.Size:
		return record{}, nil, protocolErrorf("a record is cut off")
	case crc32.Checksum(b[:end], castagnoli) != be.Uint32(b[end:]):
		return record{}, nil, protocolErrorf("a record fails its checksum")
	}
	nanos := be.Uint32(b[32:])
	r = record{
		kind:     kind(b[0]),
		flags:    be.Uint16(b[2:]),
		size:     int64(be.Uint64(b[8:])),
		extra:    int64(be.Uint64(b[16:])),
		modified: time.Unix(int64(be.Uint64(b[24:])), int64(nanos)),
		mode:     fs.FileMode(be.Uint32(b[36:])),
		owner:    be.Uint32(b[40:]),
		group:    be.Uint32(b[44:]),
		source:   be.Uint32(b[48:]),
		sum:      be.Uint32(b[52:]),
		name:     string(b[headerLen : headerLen+nameLen]),
		text:     string(b[headerLen+nameLen : end]),
	}
	if r.kind == 0 || r.kind >= kindLimit || b[1] != 0 || r.mode&^modeBits != 0 || r.size < 0 || r.extra < 0 || nanos >= 1e9 {
		return record{}, nil, protocolErrorf("a record has a field out of range")
	}
	return r, b[end+crc32.Size:], nil
}

// readBlocks gives f each record, with the bytes that follow a kindData, until kindEnd.
func readBlocks(in blockReader, f func(r record, data []byte) error) error {
	for ended := false; !ended; {
		b, err := in.next()
		for err == nil && len(b) > 0 {
			var r record
			var data []byte
			switch r, b, err = parseRecord(b); {
			case err != nil:
			case ended:
				err = unexpected(r)
			case r.kind == kindBusy:
			case r.kind == kindData && r.size > int64(len(b)):
				err = protocolErrorf("data runs past the end of its block")
			default:
				if ended = r.kind == kindEnd; r.kind == kindData {
					data, b = b[:r.size], b[r.size:]
				}
				err = f(r, data)
			}
		}
		if err == nil {
			err = in.release()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

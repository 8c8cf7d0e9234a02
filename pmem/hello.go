package pmem

import (
	"bytes"

	"github.com/weft/weft"
)

// The private data on WireWeft. A client sends the greeting, with the latest version
// that it speaks. The server answers in a version no later than that:
//
//	0           9         10     11
//	| weft-pmem | version | kind | marshalled RemoteRegion |
//	|     greeting        |
const (
	helloMagic   = "weft-pmem"
	helloVersion = 2
	logVersion   = 2 // adds the messages of a log
)

func appendGreeting(b []byte, version byte) []byte { return append(append(b, helloMagic...), version) }

func parseGreeting(b []byte) (version byte, rest []byte, ok bool) {
	rest, ok = bytes.CutPrefix(b, []byte(helloMagic))
	if !ok || len(rest) == 0 || rest[0] == 0 {
		return 0, nil, false
	}
	return rest[0], rest[1:], true
}

func appendOffer(b []byte, version byte, kind Kind, region weft.RemoteRegion) []byte {
	handle, _ := region.MarshalBinary() // never fails
	return append(append(appendGreeting(b, version), byte(kind)), handle...)
}

func parseOffer(b []byte) (version byte, kind Kind, region weft.RemoteRegion, err error) {
	version, rest, ok := parseGreeting(b)
	switch {
	case !ok || len(rest) == 0:
		return 0, 0, region, failure(weft.ErrWire, "the peer is a weft program that serves no file; check the port")
	case version > helloVersion:
		return 0, 0, region, failure(weft.ErrWire, "the server speaks version %d, and this client %d; upgrade the client", version, helloVersion)
	}
	if err := region.UnmarshalBinary(rest[1:]); err != nil {
		return 0, 0, region, failure(weft.ErrWire, "the server's handle is damaged: %w", err)
	}
	return version, Kind(rest[0]), region, nil
}

// Package transfer is both ends of weft cp.
//
// The side that has the files, the packer, turns them into a stream of records
// and cuts that into blocks. The other side, the unpacker, turns the blocks back
// into files, and alone says what became of each.
//
// The packer first offers each file, and the unpacker answers: send it, skip it,
// or send it unless it has this checksum. Offers run up to 4096 files ahead of
// the data, and small files share a block, so none costs a round trip.
//
// Blocks pass through a ring of slots in the server's memory. The client moves
// them all, by one-sided writes to upload and one-sided reads to download, and
// exposes no memory of its own. All else is messages of one or more records:
//
//	upload                             download
//	client            server           client            server
//	put          ->                    get          ->
//	             <-   ready                         <-   ready
//	write+notice ->                                 <-   filled
//	             <-   answer, freed    read         ->
//	             <-   result, done     answer, freed ->
//
// The server may answer failed at any time, which ends the copy.
package transfer

import "time"

// Service is what a client puts in ConnConfig.Data to ask for this protocol.
const Service = "cp/2"

// These are part of the protocol, so no peer chooses how much the other sets aside.
const (
	slots     = 4
	blockSize = 1 << 20

	maxOffers = 4096 // files that have been offered, and not yet sent or skipped
	maxHeld   = 32   // directories that stay open for those, once the walk has left them
)

const (
	maxName  = 1024 // bytes in one name: 255 UTF-16 units fit
	maxPath  = 4096 // bytes in a requested path, or a path below it
	maxDepth = 128  // each level holds a directory open

	requestTimeout = 10 * time.Second
	stallTimeout   = 5 * time.Minute // a live client that moves nothing loses its session
)

// Options are cp's flags.
type Options struct {
	Recursive bool // a source may be a directory
	NoFollow  bool // a source that is a symbolic link is copied as one
	NoClobber bool // what exists at the destination is left alone
	Checksum  bool // every byte is compared before a file counts as unchanged
	Owners    bool // owners and groups are kept
	intoDir   bool // the destination must be a directory already
}

func (o *Options) bits() []*bool {
	return []*bool{&o.Recursive, &o.NoFollow, &o.NoClobber, &o.Checksum, &o.Owners, &o.intoDir}
}

// flags are those of a request.
func (o Options) flags() (flags uint16) {
	for i, set := range o.bits() {
		if *set {
			flags |= 1 << i
		}
	}
	return flags
}

func optionsOf(flags uint16) (o Options) {
	for i, set := range o.bits() {
		*set = flags>>i&1 != 0
	}
	return o
}

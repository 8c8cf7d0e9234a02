//go:build linux

package verbs

import "github.com/weft/weft/internal/provider/verbs/ibv"

// quirks are what a driver's source says of it, and no query does.
type quirks struct {
	siw, rxe bool
	// fixedCQ is for bnxt_re, whose library frees a completion queue that it fails to resize.
	fixedCQ bool
	// How posts to the send queue are called, and how polls and receives. Only a driver that is known not to
	// block there is called quickly: bnxt_re paces its doorbells, and cxgb4, hns and irdma make system calls.
	sending, polling ibv.Crossing
}

// siwFiller is the length of a completion queue that takes up a context's first MiB of mappings. siw's library takes
// a queue that is mapped at offset 0x90000 for a failure, and the kernel would give every later one the same place.
const siwFiller = 1 << 15

// The vendors, as their drivers report them.
const (
	siwVendor      = 0x626d74
	rxeVendor      = 0xffffff
	mellanoxVendor = 0x02c9
	mellanoxPCI    = 0x15b3
	broadcomVendor = 0x14e4
	alibabaVendor  = 0x1ded
)

func quirksOf(vendor uint32, iwarp bool) (q quirks) {
	switch vendor {
	case siwVendor:
		q.siw, q.polling = iwarp, ibv.Quick
	case rxeVendor: // its doorbell is a system call, but one that only hands the work to another thread
		q.rxe, q.sending, q.polling = true, ibv.Quick, ibv.Quick
	case mellanoxVendor, mellanoxPCI, alibabaVendor:
		q.sending, q.polling = ibv.Quick, ibv.Quick
	case broadcomVendor:
		q.fixedCQ = true
	}
	return q
}

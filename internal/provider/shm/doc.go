// Package shm connects two processes of one user on one Linux host through
// shared memory.
//
// Each side makes one sealed memfd, its segment, and passes it over an abstract
// Unix socket, so nothing appears in the file system. A segment is written only
// by its maker and mapped read-only by the peer. It holds the ring of the packets
// that its maker sends. The socket stays open to carry doorbells and the memfds of
// granted regions, which the peer reads and writes with a plain copy.
//
// Nothing read from the peer's segment is trusted.
//
// docs/shm.md has the layout. These choices are for speed:
//
//   - A receiver that has caught up with a one-way stream of more than eight messages leaves the ring
//     alone for 4 µs, so that the sender can fill whole cache lines. Requests and answers never pause.
//   - On amd64 a sender of long messages times ordinary stores against streaming stores every 128 MiB,
//     or 512 MiB while it streams, and streams if that halves the time. From AMD's Zen 5, both sides
//     use a string instruction instead, which is faster than either.
//   - process_vm_readv is no faster than the ring. With process_vm_writev, a suspended sender could
//     write to a buffer after its receive had failed. Neither is used.
package shm

// Name is the provider's name.
const Name = "shm"

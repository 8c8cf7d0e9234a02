// KV is a cache that serves any number of clients from one Endpoint. Clients store
// and look up entries with calls, and fetch them with one-sided reads.
//
// The server does not know who is reading, so it may reuse a slot under a reader,
// who then gets another entry or a mixture of two. That is why a location comes with
// the hash of its entry: bytes that have that hash are that entry, key and all, and
// any others send the client back to ask again.
package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"log"
	"sync"

	"github.com/weft/weft"
)

// A request's word of data says what it asks.
const (
	askList   = iota // answer: every key and its location, however many there are
	askHandle        // answer: the handle of the server's memory
	askPut           // an entry; answer: nothing
	askFind          // a key; answer: its entry's location, or nothing
)

// An answer's word says how the request went.
const (
	served = iota
	tooLong
	malformed
)

var (
	errTooLong   = fmt.Errorf("a request has room for %d bytes", slotSize)
	errMalformed = errors.New("the request is malformed, or its entry has no key")
)

// An entry is the lengths of its key and value, 16 bits each, and then both.
const entryHeader, slotSize = 4, 4096

// maxListing is the most that a client allocates on a server's say-so.
const maxListing = 64 << 20

type location struct {
	Slot, Len uint32
	Hash      [sha256.Size]byte
}

func main() {
	const clients, slots = 20, 32
	ctx := context.Background()
	serverDomain, err := weft.Open(weft.Config{})
	check(err)
	s, err := newServer(serverDomain, slots)
	check(err)
	var serving, storing sync.WaitGroup
	serving.Go(func() { s.serve(ctx) })

	domain, err := weft.Open(weft.Config{})
	check(err)
	all := make([]*client, clients)
	for i := range all {
		all[i], err = newClient(ctx, domain, s.endpoint.Addr().String())
		check(err)
		storing.Go(func() { check(all[i].put(ctx, fmt.Sprint("key ", i), fmt.Append(nil, "from client ", i))) })
	}
	storing.Wait()

	reader, writer := all[0], all[1]
	show := func() {
		value, ok, err := reader.get(ctx, "key 7")
		check(err)
		fmt.Printf("%q, found: %v, requests so far: %d\n", value, ok, reader.requests)
	}
	show()
	show() // the server takes no part in this one
	check(writer.put(ctx, "key 7", []byte("replaced")))
	show()
	fmt.Println("a megabyte is refused:", writer.put(ctx, "key 7", make([]byte, 1<<20)))
	entries, err := reader.getAll(ctx)
	check(err)
	fmt.Printf("%d entries with one call and one read; key 19 is %q\n", len(entries), entries["key 19"])
	for i := range slots {
		check(writer.put(ctx, fmt.Sprint("filler ", i), nil))
	}
	show()
	check(errors.Join(domain.Close(), serverDomain.Close()))
	serving.Wait()
}

type server struct {
	endpoint *weft.Endpoint
	cq       *weft.CQ
	memory   []byte
	handle   []byte
	index    map[string]location
	keys     []string // by slot
	oldest   uint32
	arriving map[uint64][]byte // requests, by the ID of their receive
	lastID   uint64
}

func newServer(domain *weft.Domain, slots int) (*server, error) {
	region, err := domain.Alloc(slots*slotSize, weft.RemoteRead)
	if err != nil {
		return nil, err
	}
	s := &server{cq: domain.NewCQ(), memory: region.Bytes(), keys: make([]string, slots),
		index: map[string]location{}, arriving: map[uint64][]byte{}}
	s.handle, _ = region.Remote().MarshalBinary() // never fails
	if s.endpoint, err = domain.Endpoint("127.0.0.1:0", nil); err != nil {
		return nil, err
	}
	_, err = s.endpoint.Post(s.cq, weft.Op{Kind: weft.OpClaim})
	return s, err
}

// serve returns when ctx ends or the domain is closed. It only posts, so it never
// waits for any one client.
func (s *server) serve(ctx context.Context) {
	for done := make([]weft.Completion, 64); ; {
		n, err := s.cq.Wait(ctx, done)
		if err != nil {
			return
		}
		for _, c := range done[:n] {
			s.advance(c)
		}
	}
}

// advance takes a request one step on. It is claimed, which tells its size, then
// received or discarded, and then answered.
func (s *server) advance(c weft.Completion) {
	if c.Kind == weft.OpClaim {
		// This fails only once the endpoint is closed, and the CQ is next.
		_, _ = s.endpoint.Post(s.cq, weft.Op{Kind: weft.OpClaim})
	}
	request := s.arriving[c.ID]
	delete(s.arriving, c.ID)

	next := weft.Op{Ref: c.Ref}
	switch {
	case c.Err != nil, c.Kind == weft.OpSend, c.Ref == weft.Ref{}:
		return // the client has gone, has been answered, or made no call
	case c.Kind == weft.OpClaim && c.N > slotSize:
		next.Kind = weft.OpDiscard
	case c.Kind == weft.OpClaim:
		s.lastID++
		next.Kind, next.ID, next.Buf = weft.OpRecv, s.lastID, make([]byte, c.N)
		s.arriving[next.ID] = next.Buf
	case c.Kind == weft.OpDiscard:
		next.Kind, next.Data = weft.OpSend, tooLong
	default:
		next.Kind = weft.OpSend
		next.Buf, next.Data = s.answer(c.Data, request)
	}
	if _, err := c.From.Post(s.cq, next); err != nil {
		delete(s.arriving, next.ID)
		c.From.Abort() // it has gone, or asks faster than it listens
	}
}

func (s *server) answer(ask uint64, request []byte) (answer []byte, how uint64) {
	switch ask {
	case askList:
		var listing bytes.Buffer
		_ = gob.NewEncoder(&listing).Encode(s.index) // never fails for this type
		return listing.Bytes(), served
	case askHandle:
		return s.handle, served
	case askPut:
		if key, _, ok := parseEntry(request); ok {
			s.store(key, request)
			return nil, served
		}
	case askFind:
		if at, ok := s.index[string(request)]; ok {
			answer, _ = binary.Append(nil, binary.BigEndian, at) // never fails for this type
		}
		return answer, served
	}
	return nil, malformed
}

// store overwrites the key's slot, or else the oldest. Either way no copy of what
// it replaces is left for a client to find.
func (s *server) store(key string, entry []byte) {
	at, ok := s.index[key]
	if !ok {
		at.Slot, s.oldest = s.oldest, (s.oldest+1)%uint32(len(s.keys))
		delete(s.index, s.keys[at.Slot])
		s.keys[at.Slot] = key
	}
	copy(s.memory[at.Slot*slotSize:], entry)
	s.index[key] = location{at.Slot, uint32(len(entry)), sha256.Sum256(entry)}
}

func parseEntry(b []byte) (key string, value []byte, ok bool) {
	if len(b) < entryHeader {
		return "", nil, false
	}
	k, v := int(binary.BigEndian.Uint16(b)), int(binary.BigEndian.Uint16(b[2:]))
	if b = b[entryHeader:]; k == 0 || k+v != len(b) {
		return "", nil, false
	}
	return string(b[:k]), b[k:], true
}

// A client is for one goroutine at a time.
type client struct {
	server   *weft.Peer
	memory   weft.RemoteRegion
	known    map[string]location
	requests uint64
	outdated int // reads that did not find their entry
}

func newClient(ctx context.Context, domain *weft.Domain, addr string) (*client, error) {
	endpoint, err := domain.Endpoint("127.0.0.1:0", nil)
	if err != nil {
		return nil, err
	}
	c := &client{known: map[string]location{}}
	if c.server, err = endpoint.Peer(addr); err != nil {
		return nil, err
	}
	handle, err := c.ask(ctx, askHandle) // the first use connects
	if err != nil {
		return nil, err
	}
	return c, c.memory.UnmarshalBinary(handle)
}

// ask sends the parts as one request, and returns its short answer. If ctx ends
// first, weft drops the answer when it comes.
func (c *client) ask(ctx context.Context, what uint64, parts ...[]byte) ([]byte, error) {
	c.requests++
	answer := make([]byte, 256)
	done, err := c.server.Do(ctx, weft.Op{Kind: weft.OpCall, Data: what, More: parts, Answer: answer})
	switch {
	case err != nil:
		return nil, err
	case done.Data == tooLong:
		return nil, errTooLong
	case done.Data != served:
		return nil, errMalformed
	}
	return answer[:done.N], nil
}

func (c *client) put(ctx context.Context, key string, value []byte) error {
	header := binary.BigEndian.AppendUint16(nil, uint16(len(key)))
	header = binary.BigEndian.AppendUint16(header, uint16(len(value)))
	_, err := c.ask(ctx, askPut, header, []byte(key), value)
	return err
}

func (c *client) get(ctx context.Context, key string) (value []byte, ok bool, err error) {
	for {
		at, ok := c.known[key]
		if !ok {
			answer, err := c.ask(ctx, askFind, []byte(key))
			if err != nil || len(answer) == 0 {
				return nil, false, err
			}
			if _, err := binary.Decode(answer, binary.BigEndian, &at); err != nil {
				return nil, false, err
			}
			c.known[key] = at
		}
		b := c.block(at)
		if err := c.server.Read(ctx, b.Buf, b.Remote, b.Offset); err != nil {
			return nil, false, err
		}
		if value, ok := c.verify(key, b.Buf); ok {
			return value, true, nil
		}
	}
}

// list learns where every entry is. CallFunc sends no word, which reads as askList.
func (c *client) list(ctx context.Context) error {
	c.requests++
	var listing []byte
	if _, err := c.server.CallFunc(ctx, 0, nil, func(size int) []byte {
		listing = make([]byte, min(size, maxListing))
		return listing
	}); err != nil {
		return err
	}
	clear(c.known)
	return gob.NewDecoder(bytes.NewReader(listing)).Decode(&c.known)
}

// getAll fetches every entry with one read, and then singly any that changed meanwhile.
func (c *client) getAll(ctx context.Context) (map[string][]byte, error) {
	if err := c.list(ctx); err != nil || len(c.known) == 0 {
		return nil, err
	}
	var keys []string
	var blocks []weft.Block
	for key, at := range c.known {
		keys, blocks = append(keys, key), append(blocks, c.block(at))
	}
	_, err := c.server.Do(ctx, weft.Op{Kind: weft.OpRead, Blocks: blocks})
	if err != nil {
		return nil, err
	}
	values := map[string][]byte{}
	for i, key := range keys {
		value, ok := c.verify(key, blocks[i].Buf)
		if !ok {
			if value, ok, err = c.get(ctx, key); err != nil {
				return nil, err
			}
		}
		if ok {
			values[key] = value
		}
	}
	return values, nil
}

func (c *client) block(at location) weft.Block {
	return weft.Block{Buf: make([]byte, min(at.Len, slotSize)), Remote: c.memory, Offset: int64(at.Slot) * slotSize}
}

// verify returns the value in what was read from key's location, or forgets that
// location if its slot has been reused.
func (c *client) verify(key string, entry []byte) (value []byte, ok bool) {
	if sha256.Sum256(entry) == c.known[key].Hash {
		_, value, ok = parseEntry(entry)
	}
	if !ok {
		delete(c.known, key)
		c.outdated++
	}
	return value, ok
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

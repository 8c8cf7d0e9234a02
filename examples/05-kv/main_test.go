package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft/weft"
)

// A cache is a server that a test can pause and then drive by hand.
type cache struct {
	*server
	pause func()
}

func (c *cache) resume(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	var serving sync.WaitGroup
	serving.Go(func() { c.serve(ctx) })
	c.pause = func() { cancel(); serving.Wait() }
}

// until serves while the cache is paused, up to the first completion of a kind,
// which it returns unserved.
func (c *cache) until(ctx context.Context, t *testing.T, kind weft.Kind) weft.Completion {
	t.Helper()
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	for done := make([]weft.Completion, 1); ; c.advance(done[0]) {
		if _, err := c.cq.Wait(ctx, done); err != nil {
			t.Fatalf("no %v has completed: %v", kind, err)
		}
		if done[0].Kind == kind {
			return done[0]
		}
	}
}

func eachProvider(t *testing.T, f func(t *testing.T, providers []string)) {
	for name, providers := range map[string][]string{"best": nil, "tcp": {"iwarp"}} {
		t.Run(name, func(t *testing.T) { f(t, providers) })
	}
}

// startCache returns a new server and its clients.
func startCache(t *testing.T, providers []string, slots, clients int) (context.Context, *cache, []*client) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	t.Cleanup(cancel)
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	open := func() *weft.Domain {
		d, err := weft.Open(weft.Config{Providers: providers})
		must(err)
		t.Cleanup(func() { must(d.Close()) })
		return d
	}
	s, err := newServer(open(), slots)
	must(err)
	running := &cache{server: s}
	running.resume(ctx)
	t.Cleanup(func() { running.pause() })
	all, domain := make([]*client, clients), open()
	for i := range all {
		all[i], err = newClient(ctx, domain, s.endpoint.Addr().String())
		must(err)
	}
	return ctx, running, all
}

// valueOf repeats its key and version. Many values are equally long, so that one
// would pass for another if only its form were checked.
func valueOf(key int, version uint32) []byte {
	return bytes.Repeat(binary.BigEndian.AppendUint32([]byte{byte(key)}, version), 800>>(version%2))
}

func TestReadersNeverGetAWrongValue(t *testing.T) {
	const keys, slots, writers, readers = 6, 4, 2, 4
	enough := int64(1000)
	if testing.Short() {
		enough = 50
	}
	eachProvider(t, func(t *testing.T, providers []string) {
		ctx, _, clients := startCache(t, providers, slots, writers+readers)
		var stored [keys]atomic.Uint32 // each key has one writer
		var hits, misses, outdated atomic.Int64
		write := func(c *client, key int) error {
			err := c.put(ctx, fmt.Sprint(key), valueOf(key, stored[key].Load()+1))
			stored[key].Add(1)
			return err
		}
		read := func(c *client, key int) error {
			oldest, before := stored[key].Load(), c.outdated
			get := c.get
			if c == clients[len(clients)-1] {
				get = func(ctx context.Context, key string) ([]byte, bool, error) {
					values, err := c.getAll(ctx)
					value, ok := values[key]
					return value, ok, err
				}
			}
			value, ok, err := get(ctx, fmt.Sprint(key))
			if outdated.Add(int64(c.outdated - before)); err != nil || !ok {
				misses.Add(1)
				return err
			}
			hits.Add(1)
			for version := oldest; version <= stored[key].Load()+1; version++ {
				if bytes.Equal(value, valueOf(key, version)) {
					return nil
				}
			}
			return fmt.Errorf("key %d, at version %d or later, gave %d bytes that start %.10x", key, oldest, len(value), value)
		}
		var wg sync.WaitGroup
		for i, c := range clients {
			wg.Go(func() {
				random := rand.New(rand.NewPCG(uint64(i), 0))
				for !t.Failed() && min(hits.Load(), misses.Load(), outdated.Load()) < enough {
					step, key := read, random.IntN(keys)
					if i < writers {
						step, key = write, key/writers*writers+i
					}
					if err := step(c, key); err != nil {
						t.Error(err)
					}
				}
			})
		}
		wg.Wait()
	})
}

func TestBadEntriesAreRefused(t *testing.T) {
	ctx, _, clients := startCache(t, nil, 1, 1)
	c := clients[0]
	if err := c.put(ctx, "k", make([]byte, slotSize-entryHeader-1)); err != nil {
		t.Fatal(err)
	}
	for key, size := range map[string]int{"": 1, "k": slotSize - entryHeader, "huge": 1 << 20} {
		want := errTooLong
		if key == "" {
			want = errMalformed
		}
		if err := c.put(ctx, key, make([]byte, size)); !errors.Is(err, want) {
			t.Errorf("key %q with %d bytes gave %v, want %v", key, size, err, want)
		}
	}
	if value, _, err := c.get(ctx, "k"); err != nil || len(value) != slotSize-entryHeader-1 {
		t.Errorf("the entry from before has %d bytes, error %v", len(value), err)
	}
}

// fill stores n entries, each of which adds some 4000 bytes to the listing.
func fill(ctx context.Context, t *testing.T, c *client, n int) map[string][]byte {
	t.Helper()
	entries := map[string][]byte{}
	for i := range n {
		key, value := fmt.Sprintf("%04000d", i), fmt.Append(nil, "value ", i)
		if err := c.put(ctx, key, value); err != nil {
			t.Fatal(err)
		}
		entries[key] = value
	}
	return entries
}

func wantAll(ctx context.Context, t *testing.T, c *client, want map[string][]byte) {
	t.Helper()
	before := c.requests
	got, err := c.getAll(ctx)
	if err != nil || !maps.EqualFunc(got, want, bytes.Equal) || c.requests != before+1 {
		t.Errorf("%d requests gave %d entries and error %v, want 1 to give the %d stored", c.requests-before, len(got), err, len(want))
	}
}

func TestGetAll(t *testing.T) {
	eachProvider(t, func(t *testing.T, providers []string) {
		ctx, _, clients := startCache(t, providers, 3000, 1)
		for _, n := range []int{0, 1, 3000} {
			wantAll(ctx, t, clients[0], fill(ctx, t, clients[0], n))
		}
	})
}

// abandon has c ask the paused cache for a listing, and give up once the request is
// there: before it is answered, or else just after.
func abandon(ctx context.Context, t *testing.T, s *cache, c *client, answerFirst bool) {
	t.Helper()
	patience, giveUp := context.WithCancel(ctx)
	defer giveUp()
	result := make(chan error, 1)
	go func() { result <- c.list(patience) }()
	request := s.until(ctx, t, weft.OpRecv)
	if answerFirst {
		s.advance(request)
	}
	giveUp()
	if err := <-result; !errors.Is(err, context.Canceled) && (err != nil || !answerFirst) {
		t.Fatalf("the abandoned call gave %v", err)
	}
	if !answerFirst {
		s.advance(request)
	}
}

// paused returns a paused cache whose listing is longer than size.
func paused(t *testing.T, providers []string, size int) (context.Context, *cache, *client, map[string][]byte) {
	n := size/4000 + 1
	ctx, s, clients := startCache(t, providers, n, 1)
	entries := fill(ctx, t, clients[0], n)
	s.pause()
	if listing, _ := s.answer(askList, nil); len(listing) <= size {
		t.Fatalf("the listing has only %d bytes", len(listing))
	}
	return ctx, s, clients[0], entries
}

func TestLateAnswersDoNotFillTheClient(t *testing.T) {
	eachProvider(t, func(t *testing.T, providers []string) {
		ctx, s, c, entries := paused(t, providers, 32<<10)
		for range 600 { // more than a client would ever buffer
			abandon(ctx, t, s, c, false)
		}
		s.resume(ctx)
		wantAll(ctx, t, c, entries)
	})
}

func TestAbandonedLongAnswersComplete(t *testing.T) {
	eachProvider(t, func(t *testing.T, providers []string) {
		ctx, s, c, entries := paused(t, providers, 1<<20)
		for i := range 20 {
			abandon(ctx, t, s, c, i%2 == 1)
			if sent := s.until(ctx, t, weft.OpSend); sent.Err != nil {
				t.Fatalf("answer %d: %v", i, sent.Err)
			}
		}
		if len(s.arriving) != 0 {
			t.Errorf("the server still holds %d requests", len(s.arriving))
		}
		s.resume(ctx)
		wantAll(ctx, t, c, entries)
	})
}

func TestAMessageThatIsNoCallGetsNoAnswer(t *testing.T) {
	ctx, _, clients := startCache(t, nil, 1, 1)
	c := clients[0]
	if err := c.server.Send(ctx, 0, nil); err != nil {
		t.Fatal(err)
	}
	wantAll(ctx, t, c, fill(ctx, t, c, 1))
	if got, err := c.server.Do(ctx, weft.Op{Kind: weft.OpPeek, NoWait: true}); !errors.Is(err, weft.ErrEmpty) {
		t.Errorf("the client has been sent %+v", got)
	}
}

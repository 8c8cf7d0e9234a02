package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weft/weft/pmem"
)

const recordSize = 1 << 10

// fileSize is that of the files that appends are measured on. The test lowers it.
var fileSize int64 = 64 << 20

var record = bytes.Repeat([]byte{'r'}, recordSize)

// appends measures callers that append a record at a time to the log on these servers.
// They trim it when it is full, and that is part of their time.
func (b *bench) appends(ctx context.Context, callers int, addrs ...string) measurement {
	return func() (float64, error) {
		w, err := b.open(ctx, addrs...)
		if err != nil {
			return 0, err
		}
		defer w.vanish()
		empty := func() error {
			end, err := w.Append(ctx)
			if err != nil {
				return err
			}
			return w.Trim(ctx, end)
		}
		add := func() error {
			for {
				if _, err := w.Append(ctx, record); !errors.Is(err, pmem.ErrNoSpace) {
					return err
				}
				if err := empty(); err != nil {
					return err
				}
			}
		}
		if err := add(); err != nil { // a writer's first append also writes the header
			return 0, err
		}
		us, err := perCall(callers, add)()
		if err != nil {
			return 0, err
		}
		return us, errors.Join(empty(), w.Close())
	}
}

// writers compares one writer with a plain server, and 64 with one.
func (b *bench) writers(ctx context.Context) error {
	s, err := b.start(ctx, "writers", order{Size: fileSize, Plain: true})
	if err != nil {
		return err
	}
	defer s.stop()
	us, err := medians(ctx, exchanges(s.Plain), b.appends(ctx, 1, s.Direct), b.appends(ctx, 64, s.Direct))
	if err != nil {
		return err
	}
	plain, one, many := us[0], us[1], us[2]
	b.figure("plain TCP server's 1 KiB pwrite and fdatasync, µs", plain)
	b.figure("one writer's append, µs", one)
	b.atMost("  against that", one/plain, 1.15)
	b.figure("64 writers' appends a second", 1e6/many)
	b.target("  against one writer's", one/many, "at least 20", one/many >= 20)
	return nil
}

// replicas compares a log on two servers with one on each. Both share a disk, which
// may take their syncs in turn, so the target is judged with their answers delayed.
func (b *bench) replicas(ctx context.Context) error {
	var servers []*server // two of a log each, then the two of one log
	for i := range 4 {
		s, err := b.start(ctx, fmt.Sprint("replica", i), order{Size: fileSize, Delay: time.Duration(4+i%2) * time.Millisecond})
		if err != nil {
			return err
		}
		defer s.stop()
		servers = append(servers, s)
	}
	us, err := medians(ctx,
		b.appends(ctx, 1, servers[0].Delayed),
		b.appends(ctx, 1, servers[1].Delayed),
		b.appends(ctx, 1, servers[2].Delayed, servers[3].Delayed),
		b.appends(ctx, 1, servers[0].Direct),
		b.appends(ctx, 1, servers[2].Direct, servers[3].Direct),
	)
	if err != nil {
		return err
	}
	b.figure("append to a replica 4 ms away, µs", us[0])
	b.figure("append to a replica 5 ms away, µs", us[1])
	b.figure("append to both, µs", us[2])
	b.atMost("  against the slower", us[2]/max(us[0], us[1]), 1.2)
	b.figure("append to one replica, no delay, µs", us[3])
	b.figure("append to two on the same disk, µs", us[4])
	return nil
}

// recovery times OpenLog after a writer that did not close the log, in files of one size.
func (b *bench) recovery(ctx context.Context) error {
	const growth = 8
	logs := []struct{ written, kept int64 }{{*live, *live}, {growth * *live, growth * *live}, {growth * *live, *live}} // MiB
	var ms []measurement
	for i, l := range logs {
		s, err := b.start(ctx, fmt.Sprint("recovery", i), order{Size: 2 * growth * *live << 20})
		if err != nil {
			return err
		}
		defer s.stop()
		if err := b.fill(ctx, s.Direct, l.written, l.kept); err != nil {
			return err
		}
		ms = append(ms, func() (float64, error) {
			w, err := b.open(ctx, s.Direct)
			if err != nil {
				return 0, err
			}
			defer w.vanish()
			_, err = w.Append(ctx, record)
			return w.opening.Seconds() * 1e3, err
		})
	}
	took, err := medians(ctx, ms...)
	if err != nil {
		return err
	}
	b.figure(fmt.Sprintf("recovery of %d MiB, ms", *live), took[0])
	b.figure(fmt.Sprintf("recovery of %d MiB, ms", growth**live), took[1])
	b.atMost("  time per byte, against the first", took[1]/took[0]/growth, 1.2)
	b.figure(fmt.Sprintf("recovery of that, trimmed to %d MiB, ms", *live), took[2])
	b.atMost("  against the first", took[2]/took[0], 1.2)
	return nil
}

// fill appends some MiB of records, and keeps the last of them.
func (b *bench) fill(ctx context.Context, addr string, written, kept int64) error {
	w, err := b.open(ctx, addr)
	if err != nil {
		return err
	}
	defer w.vanish()
	mebibyte := slices.Repeat([][]byte{record}, 1<<20/recordSize)
	var head int64
	for left := written - 1; left >= 0; left-- {
		end, err := w.Append(ctx, mebibyte...)
		if err != nil {
			return err
		}
		if left == kept {
			head = end
		}
	}
	return w.Trim(ctx, head)
}

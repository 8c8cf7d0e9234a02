package pmem

import (
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/weft/weft"
)

func logOn(t *testing.T, replicas ...*Remote) *Log {
	t.Helper()
	l, err := OpenLog(t.Context(), replicas...)
	check(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

func logFilesHold(t *testing.T, want []Record, files ...*File) {
	t.Helper()
	for _, f := range files {
		got, err := logCollect(f.Records(t.Context(), 0))
		check(t, errors.Join(err, logDiff(got, want)))
	}
}

func logNoSync(int64, int64) error { return nil }

func TestLogOnEveryProvider(t *testing.T) {
	eachRoute(t, func(w route) {
		t := w.T
		a, b := mapped(t, tempFile(t), 65537), mapped(t, tempFile(t), 1<<20)
		ra, rb := w.to(a), w.to(b)
		if w.plain() {
			_, err := OpenLog(t.Context(), ra)
			refused(t, err, errors.ErrUnsupported, "WireWeft")
			return
		}
		l := logOn(t, ra)
		var want []Record
		for range 5 { // round the ring twice
			want = logAppend(t, l, "", logText(25_000))
			check(t, l.Trim(t.Context(), want[0].Pos))
		}
		check(t, l.Close())

		l = logOn(t, rb, ra)
		want = append(want, logAppend(t, l, "on both")...)
		logFilesHold(t, want, a, b)
		reader := w.to(b)
		got, err := logCollect(reader.Records(t.Context(), want[1].Pos))
		check(t, errors.Join(err, logDiff(got, want[1:])))
		if info, err := reader.LogInfo(t.Context()); err != nil || info.Start != want[0].Pos || info.End != want[2].End() {
			t.Errorf("got %+v, %v", info, err)
		}
		logAppend(t, l, "a reader fences nobody")
	})
}

// What the server's syncs have covered is a whole log at every acknowledgement.
func TestLogAcknowledgesOnlyWhatWasSynced(t *testing.T) {
	var f *File
	durable := newSimDisk("durable", MinLogSize)
	f = disk(t, MinLogSize, func(off, n int64) error {
		durable.overwrite(off, f.data[off:off+n])
		return nil
	})
	l := logOn(t, dial(t, served(t, f, nil), nil))
	for i := range 20 {
		want := logAppend(t, l, logText(1000+i))
		got, err := durable.records(0)
		check(t, errors.Join(err, logDiff(got, want), l.Trim(t.Context(), want[0].End())))
	}
}

// An adapter's flush would miss what an earlier writer, over TCP, left in the server's caches.
func TestLogRecoveryRewritesWhatOnlyAnAdapterFlushes(t *testing.T) {
	f := disk(t, 2*copyChunk, logNoSync)
	s := served(t, f, nil)
	want := logAppend(t, logOn(t, dial(t, s, nil)), logText(copyChunk+1000))
	for method, rewrites := range map[string]bool{byCPU: false, readAfterWrite: true, "native": true} {
		r := dial(t, s, nil)
		r.info.FlushMethod = method
		logOn(t, r)
		if written := int64(r.conn.Stats().Writes.Bytes); written >= want[0].End() != rewrites {
			t.Errorf("%s: recovery wrote %d bytes of a log that ends at %d", method, written, want[0].End())
		}
		logFilesHold(t, want, f)
	}
}

// A new writer takes over from one that is busy, by another connection or by the same.
func TestLogFencesABusyWriter(t *testing.T) {
	for _, same := range []bool{false, true} {
		t.Run(fmt.Sprint("same connection=", same), func(t *testing.T) {
			f := disk(t, 16<<20, func(int64, int64) error { time.Sleep(time.Millisecond); return nil })
			s := served(t, f, nil)
			r := dial(t, s, nil)
			old := logOn(t, r)
			acked := logAppend(t, old, "first")
			ended := make(chan error)
			go func() {
				for {
					end, err := old.Append(t.Context(), []byte("old"))
					if err != nil {
						ended <- err
						return
					}
					acked = append(acked, logPlace(end, []byte("old"))...)
				}
			}()
			if !same {
				r = dial(t, s, nil)
			}
			last := logAppend(t, logOn(t, r), "new")
			// A server does not wait long for its news to reach a writer.
			if err := <-ended; same || !errors.Is(err, weft.ErrPeerLost) {
				refused(t, err, ErrFenced)
			}
			old.Close()
			got, err := logCollect(f.Records(t.Context(), 0))
			check(t, err)
			if extra := len(got) - len(acked) - 1; extra < 0 || extra > 1 {
				t.Fatalf("%d records after %d and 1 were acknowledged", len(got), len(acked))
			}
			check(t, errors.Join(logDiff(got[:len(acked)], acked), logDiff(got[len(got)-1:], last)))
		})
	}
}

// Neither sync returns until the other has begun.
func TestLogFlushesReplicasAtOnce(t *testing.T) {
	var armed atomic.Bool
	meet := make(chan struct{})
	together := func(int64, int64) error {
		if !armed.Load() {
			return nil
		}
		select {
		case meet <- struct{}{}:
		case <-meet:
		case <-time.After(30 * time.Second):
			return errors.New("the other replica's sync did not begin")
		}
		return nil
	}
	l := logOn(t, dial(t, served(t, disk(t, 1<<20, together), nil), nil), dial(t, served(t, disk(t, 1<<20, together), nil), nil))
	armed.Store(true)
	logAppend(t, l, "one", "two", logText(500_000))
}

func TestLogGoesOnWithoutAFailedReplica(t *testing.T) {
	var broken atomic.Bool
	a, b := disk(t, MinLogSize, logNoSync), disk(t, MinLogSize, func(int64, int64) error {
		if broken.Load() {
			return syscall.EIO
		}
		return nil
	})
	ra, sb := dial(t, served(t, a, nil), nil), served(t, b, nil)
	l := logOn(t, ra, dial(t, sb, nil))
	want := logAppend(t, l, "both")
	broken.Store(true)
	_, err := l.Append(t.Context(), []byte("one"))
	refused(t, err, weft.ErrNotDurable, sb.Addr().String(), "outcome is unknown")

	want = append(want, Record{Pos: want[0].End(), Data: []byte("one")})
	spare := disk(t, MinLogSize, logNoSync)
	rs := dial(t, served(t, spare, nil), nil)
	failed, ok := errors.AsType[*ReplicaError](err)
	if !ok || failed.Index != 1 {
		t.Fatalf("%v blames %+v", err, failed)
	}
	refused(t, l.Close(), weft.ErrNotDurable, failed.Addr)
	_, err = OpenLog(t.Context(), ra, rs)
	refused(t, err, ErrMissing, failed.Addr)
	l, err = OpenLogWithout(t.Context(), []string{failed.Addr}, ra, rs)
	check(t, err)
	defer l.Close()
	want = append(want, logAppend(t, l, "replaced")...)
	logFilesHold(t, want, a, spare)
}

func TestLogRefusesUnfitReplicasWithoutFencing(t *testing.T) {
	s := served(t, disk(t, MinLogSize, logNoSync), nil)
	writer, r := logOn(t, dial(t, s, nil)), dial(t, s, nil)
	memory, err := Alloc(MinLogSize)
	check(t, err)
	defer memory.Close()
	_, err = OpenLog(t.Context(), r, dial(t, served(t, memory, nil), nil))
	refused(t, err, weft.ErrNotDurable, "volatile")
	to := func(f *File) *Remote { return dial(t, served(t, f, nil), nil) }
	foreign, other, old := disk(t, MinLogSize, logNoSync), to(disk(t, MinLogSize, logNoSync)), to(disk(t, MinLogSize, logNoSync))
	foreign.data[10_000] = 1
	logAppend(t, logOn(t, other), "another log")
	old.info.Conn.PeerData[len(helloMagic)] = 1
	check(t, old.meet(t.Context()))
	_, err = OpenLog(t.Context(), r, old)
	refused(t, err, errors.ErrUnsupported, "upgrade the server")
	for _, replicas := range [][]*Remote{nil, {r, nil}, {r, r}, {r, dial(t, s, nil)}, {r, to(foreign)}, {r, other}, {r, to(disk(t, 100, logNoSync))}} {
		if _, err := OpenLog(t.Context(), replicas...); err == nil || errors.Is(err, ErrFenced) {
			t.Errorf("%v gave %v", replicas, err)
		}
	}
	logAppend(t, writer, "still the writer")
}

package transfer

import (
	"os"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// committers is how many files are synced at once, each by itself.
	committers = 32
	// Once a copy has had bulkAfter files, those of up to bulkSize share a sync of the whole volume. That
	// also waits for what others have written there, which a few files should not have to.
	bulkAfter = 64
	bulkSize  = 1 << 20
	// A batch is synced when it is full, or batchWait after its first file.
	batchSize = 2048
	batchWait = time.Second
)

// A committer puts whole files on disk and in place, while the next ones arrive.
type committer struct {
	busy    chan struct{} // a token for each running goroutine
	pending sync.WaitGroup

	volume *os.File // nil unless the destination's can be synced as a whole
	device uint64
	files  atomic.Int64

	mu      sync.Mutex
	batch   []*incoming
	timer   *time.Timer
	batches chan []*incoming
	landing sync.WaitGroup // counts those
	failure error          // of a sync of the volume, which does not say which file it has lost
}

func newCommitter() *committer {
	return &committer{busy: make(chan struct{}, committers), batches: make(chan []*incoming, 1)}
}

// openVolume must come before the first write, since a sync reports only later failures.
func (c *committer) openVolume(root *os.Root) bool {
	f, err := root.Open(".")
	if err != nil {
		return false
	}
	info, err := f.Stat()
	if err != nil || !syncsAsAWhole(f) {
		f.Close()
		return false
	}
	c.volume, c.device = f, factsOf(info).device
	go func() {
		for batch := range c.batches {
			c.sync()
			for _, f := range batch {
				f.commit(c.failure)
			}
			c.landing.Done()
		}
	}()
	return true
}

// inBulk reports whether the volume will be synced at the end.
func (c *committer) inBulk() bool { return c.volume != nil && c.files.Load() > bulkAfter }

func (c *committer) sync() {
	if c.failure == nil {
		c.failure = syncVolume(c.volume)
	}
}

func (c *committer) background(f func()) {
	c.busy <- struct{}{}
	c.pending.Go(func() {
		defer func() { <-c.busy }()
		f()
	})
}

func (c *committer) add(f *incoming) {
	if c.files.Add(1); !c.inBulk() || !f.dir.bulk || f.entry.size > bulkSize {
		c.background(func() { f.commit(f.seal(true)) })
		return
	}
	if err := f.seal(false); err != nil {
		f.commit(err)
		return
	}
	c.mu.Lock()
	c.batch = append(c.batch, f)
	n := len(c.batch)
	if n == 1 {
		c.timer = time.AfterFunc(batchWait, c.send)
	}
	if c.mu.Unlock(); n >= batchSize {
		c.send()
	}
}

func (c *committer) send() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.batch) > 0 {
		c.timer.Stop()
		c.landing.Add(1)
		c.batches <- c.batch
		c.batch = nil
	}
}

// drain returns when all that has been added is in place.
func (c *committer) drain() {
	c.send()
	c.landing.Wait()
	c.pending.Wait()
}

// close returns an error if not all names are known to be on disk.
func (c *committer) close() error {
	c.drain()
	if close(c.batches); c.volume == nil {
		return nil
	}
	defer c.volume.Close()
	if c.inBulk() {
		c.sync()
	}
	return c.failure
}

package linelog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/weft/weft"
	"github.com/weft/weft/pmem"
)

// Replicas are the connections to a log's servers.
type Replicas struct {
	remotes []*pmem.Remote
	without []string
}

// Dial connects to the servers, which fences nobody. Without names the replicas that a writer may give up.
func Dial(ctx context.Context, d *weft.Domain, addrs, without []string) (*Replicas, error) {
	rs := &Replicas{without: without}
	for _, addr := range addrs {
		r, err := pmem.Dial(ctx, d, addr, nil)
		if err != nil {
			rs.Close()
			return nil, err
		}
		rs.remotes = append(rs.remotes, r)
	}
	return rs, nil
}

// Close closes the connections.
func (rs *Replicas) Close() {
	for _, r := range rs.remotes {
		_ = r.Close() // all that matters has been flushed
	}
}

// write calls f as the log's writer.
func (rs *Replicas) write(ctx context.Context, f func(*pmem.Log) error) error {
	log, err := pmem.OpenLogWithout(ctx, rs.without, rs.remotes...)
	if missing, ok := errors.AsType[*pmem.MissingError](err); ok {
		list := strings.Join(missing.Addrs, ",")
		return fmt.Errorf("more than half of the log's replicas are needed, and these are missing or have new files: %s; they may hold later records. "+
			"Include them, or give them up with --without %s", list, strings.Join(append(rs.without, list), ","))
	} else if err != nil {
		return err
	}
	return cmp.Or(f(log), log.Close())
}

// Trim becomes the writer and drops the records before a position, if there are any.
func (rs *Replicas) Trim(ctx context.Context, before int64) error {
	if needed, err := rs.checkTrim(ctx, before); err != nil || !needed {
		return err
	}
	return rs.write(ctx, func(log *pmem.Log) error { return log.Trim(ctx, before) })
}

// checkTrim looks as a reader, so that a trim that is refused, or has nothing to do, costs the writer nothing.
func (rs *Replicas) checkTrim(ctx context.Context, before int64) (needed bool, refusal error) {
	trimmed, longest := false, int64(0)
	for _, r := range rs.remotes {
		info, err := r.LogInfo(ctx)
		if err != nil {
			return false, err
		} else if before <= info.Start {
			trimmed = true
			continue
		}
		for _, err = range r.Records(ctx, before) {
			break
		}
		if !errors.Is(err, weft.ErrRange) {
			return true, nil // OpenLog deals with damage
		}
		if info.End > longest {
			refusal, longest = err, info.End
		}
	}
	if trimmed { // and those that refuse it are behind
		return refusal != nil, nil
	}
	return false, refusal
}

package linelog

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"unicode/utf8"

	"github.com/weft/weft/pmem"
)

// A row is a record as JSON, whose strings cannot hold what is not UTF-8.
type row struct {
	Pos    int64   `json:"pos"`
	End    int64   `json:"end"`
	Data   *string `json:"data,omitempty"`
	Base64 []byte  `json:"base64,omitempty"`
}

func rowOf(r pmem.Record) row {
	if !utf8.Valid(r.Data) {
		return row{Pos: r.Pos, End: r.End(), Base64: r.Data}
	}
	return row{Pos: r.Pos, End: r.End(), Data: new(string(r.Data))}
}

// A Replica is a file or a server.
type Replica interface {
	Records(ctx context.Context, from int64) iter.Seq2[pmem.Record, error]
	Follow(ctx context.Context, from int64) iter.Seq2[pmem.Record, error]
}

// Cat prints records, a line each.
type Cat struct {
	Out          io.Writer
	From         int64
	JSON, Follow bool
}

// Print prints a replica's records. Those before an error are printed too. To interrupt a follower is no error.
func (c Cat) Print(ctx context.Context, replica Replica) (err error) {
	w := bufio.NewWriterSize(c.Out, 64<<10)
	defer func() { err = cmp.Or(err, w.Flush()) }()
	rows := json.NewEncoder(w)
	rows.SetEscapeHTML(false)
	records, next := replica.Records, int64(0)
	if c.Follow {
		records = replica.Follow
	}
	for r, err := range records(ctx, c.From) {
		switch damage, damaged := errors.AsType[*pmem.CorruptError](err); {
		case damaged:
			return fmt.Errorf("%w, and --from %d reads on", err, damage.Next)
		case err != nil && c.Follow && ctx.Err() != nil:
			return nil
		case err != nil && c.Follow && next != 0 && !errors.Is(err, pmem.ErrTrimmed):
			return fmt.Errorf("%w; to resume, give --from %d", err, next)
		case err != nil:
		case c.JSON:
			err = rows.Encode(rowOf(r))
		default:
			_, _ = w.Write(r.Data) // the next write has its error
			err = w.WriteByte('\n')
		}
		if next = r.End(); err == nil && c.Follow {
			err = w.Flush()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

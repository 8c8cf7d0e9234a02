package pmem_test

import (
	"context"
	"fmt"

	"github.com/weft/weft"
	"github.com/weft/weft/pmem"
)

func orPanic(err error) {
	if err != nil {
		panic(err)
	}
}

func Example() {
	ctx, value, offset := context.Background(), []byte("value"), int64(4096)
	domain, err := weft.Open(weft.Config{})
	orPanic(err)
	defer domain.Close()

	file, err := pmem.Map("/data/table", 1<<30) // server
	orPanic(err)
	defer file.Close()
	server, err := pmem.Listen(domain, ":7471", file, nil)
	orPanic(err)
	defer server.Close()

	remote, err := pmem.Dial(ctx, domain, "host:7471", nil) // client
	orPanic(err)
	defer remote.Close()
	err = remote.WriteDurable(ctx, value, offset)
	orPanic(err)
}

func ExampleOpenLog() {
	ctx := context.Background()
	domain, err := weft.Open(weft.Config{})
	orPanic(err)
	defer domain.Close()
	a, err := pmem.Dial(ctx, domain, "a:7471", nil)
	orPanic(err)
	b, err := pmem.Dial(ctx, domain, "b:7471", nil)
	orPanic(err)

	log, err := pmem.OpenLog(ctx, a, b) // fences the last writer, recovers, repairs
	orPanic(err)
	end, err := log.Append(ctx, []byte("record")) // durable on both
	orPanic(err)
	for r, err := range log.Records(ctx, 0) { // 0: from the oldest record kept
		orPanic(err)
		fmt.Printf("%d %s\n", r.Pos, r.Data)
	}
	err = log.Trim(ctx, end) // frees the space before end
	orPanic(err)
	err = log.Close() // leaves a and b open
	orPanic(err)
}

func ExampleOpenLogWithout() {
	ctx := context.Background()
	domain, err := weft.Open(weft.Config{})
	orPanic(err)
	defer domain.Close()
	a, err := pmem.Dial(ctx, domain, "10.0.0.1:7471", nil)
	orPanic(err)

	log, err := pmem.OpenLogWithout(ctx, []string{"10.0.0.2:7471"}, a)
	orPanic(err)
	orPanic(log.Close())
}

func ExampleRemote_Follow() {
	ctx, from := context.Background(), int64(0)
	domain, err := weft.Open(weft.Config{})
	orPanic(err)
	defer domain.Close()
	remote, err := pmem.Dial(ctx, domain, "a:7471", nil)
	orPanic(err)

	for r, err := range remote.Follow(ctx, from) { // waits for more, until ctx ends
		if err != nil {
			fmt.Printf("%v; go on from %d\n", err, from)
			break
		}
		fmt.Printf("%s\n", r.Data)
		from = r.End()
	}
}

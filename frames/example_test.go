package frames_test

import (
	"context"
	"errors"
	"io"
	"log"

	"github.com/weft/weft"
	"github.com/weft/weft/frames"
)

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleDial() {
	ctx, capturing := context.Background(), true
	capture := func(picture []byte) { clear(picture); capturing = false }
	domain, err := weft.Open(weft.Config{})
	must(err)
	defer domain.Close()

	s, err := frames.Dial(ctx, domain, "studio:7471", &frames.Config{MaxSize: 3110400})
	must(err)
	for capturing {
		f, err := s.Next(ctx) // a registered buffer
		must(err)
		capture(f.Data)
		err = s.Send(f) // never blocks
		must(err)
	}
	err = s.Close()
	must(err)
}

func ExampleListen() {
	ctx, show := context.Background(), func(picture []byte) { log.Print(len(picture), " bytes") }
	domain, err := weft.Open(weft.Config{})
	must(err)
	defer domain.Close()

	r, err := frames.Listen(domain, ":7471", nil)
	must(err)
	for {
		f, err := r.Recv(ctx) // io.EOF when the sender has closed
		if errors.Is(err, io.EOF) {
			break
		}
		must(err)
		show(f.Data) // f.Missed frames were lost just before it
		f.Release()
	}
}

func ExampleDialAll() {
	ctx, timecode := context.Background(), "10:00:00:00"
	domain, err := weft.Open(weft.Config{})
	must(err)
	defer domain.Close()

	targets := []frames.Target{{Addr: "recorder:7471", Lossless: true}, {Addr: "monitor:7471"}}
	s, err := frames.DialAll(ctx, domain, targets, &frames.Config{MaxSize: 3110400, Name: "camera 1"})
	must(err)
	f, err := s.Next(ctx)
	must(err)
	f.Meta = append(f.Meta, timecode...)
	err = s.Send(f)
	must(s.CloseWithError(err))
}

func ExampleFrame_Confirm() {
	ctx, take := context.Background(), io.Discard
	domain, err := weft.Open(weft.Config{})
	must(err)
	defer domain.Close()

	r, err := frames.Listen(domain, ":7471", &frames.Config{Lossless: true, Confirm: true, Exclusive: true})
	must(err)
	f, err := r.Recv(ctx)
	must(err)
	if _, err = take.Write(f.Data); err == nil {
		f.Confirm()
	} else {
		err = r.CloseWithError(err) // the sender fails with this reason
	}
	f.Release()
	must(err)
}

package frames

import "testing"

// crash ends a sender without a word.
func (e *env) crash(s *Sender) {
	s.abandon()
	e.settle()
}

func TestExclusiveReceiverKeepsToItsSender(t *testing.T) {
	for name, c := range map[string]struct {
		first, second string
		beside, taken bool
	}{
		"restart":                {taken: true},
		"named restart":          {first: "a", second: "a", taken: true},
		"another name":           {first: "a", second: "b"},
		"no name":                {first: "a"},
		"a twin that was there":  {beside: true},
		"a namesake that was in": {first: "a", second: "a", beside: true},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(e *env) {
				r := e.listen(Config{Exclusive: true})
				camera := func(name string) *Sender {
					s := e.dial(r.Addr().String(), Config{MaxSize: small, Lossless: true, Name: name, VariableSize: true})
					e.check(send(e.ctx, s, 1))
					e.settle()
					return s
				}
				first := camera(c.first)
				was := e.take(r, small, 0, 0).Stream
				if was.Name != c.first || !was.Lossless || !was.VariableSize || was != r.Stats().Stream {
					e.Fatalf("the stream is %+v", was)
				}
				if !c.beside {
					e.crash(first)
				}
				second := camera(c.second)
				if e.crash(first); !c.taken {
					e.silent(r)
					if second.Stats().Connects != 0 {
						e.Fatal("the second sender was let in")
					}
					camera(c.first)
				}
				if f := e.take(r, small, 0, 0); f.Stream == was || f.Stream.Name != c.first {
					e.Fatalf("got a frame of %+v", f.Stream)
				}
			})
		})
	}
}

func TestExclusiveReceiverTakesAnotherOnlyWhenAsked(t *testing.T) {
	simulate(t, func(e *env) {
		cfg := Config{MaxSize: small, Lossless: true, Exclusive: true}
		first, r := e.pair(cfg)
		second := e.dial(r.Addr().String(), cfg)
		e.check(send(e.ctx, second, 1))
		e.sendAll(first, 1)()
		e.settle()
		e.take(r, small, 0, 0).Release()
		e.eof(r)
		if e.settle(); second.Stats().Connects != 0 {
			e.Fatal("the second sender was let in")
		}
		e.take(r, small, 0, 0)
	})
}

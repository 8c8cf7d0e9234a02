package inbox

import (
	"runtime"
	"testing"
	"unsafe"
	"weak"
)

func TestBufferClassesAreTight(t *testing.T) {
	sizes := map[int]int{}
	for n := 1; n <= maxPooled; n += 1 + n/97 {
		class, size := bufferClass(n)
		if again, _ := bufferClass(size); size < n || size > n+n/4 || again != class || class >= len(buffers) {
			t.Fatalf("%d bytes get class %d of %d bytes", n, class, size)
		}
		if old, ok := sizes[class]; ok && old != size {
			t.Fatalf("class %d has sizes %d and %d", class, old, size)
		}
		sizes[class] = size
	}
}

func TestAWaitingMessageKeepsNoOtherRecordAlive(t *testing.T) {
	s := Sender{in: new(Inbox)}
	var burst []weak.Pointer[Message]
	var all []*Message
	for range 100 {
		m := s.newMessage(&Header{}, 0, 0)
		all, burst = append(all, m), append(burst, weak.Make(m))
	}
	waiting := all[len(all)-1]
	for _, m := range all[:len(all)-1] {
		s.in.spareMessages.put(m)
	}
	clear(all)
	s.Trim()
	runtime.GC()
	for i, w := range burst {
		if m := w.Value(); m != nil && m != waiting {
			t.Fatalf("record %d is still there", i)
		}
	}
	runtime.KeepAlive(waiting)
}

func TestAMessageCostsWhatItsRecordTakes(t *testing.T) {
	if size := unsafe.Sizeof(Message{}); size > MessageCost {
		t.Errorf("a record takes %d bytes", size)
	}
}

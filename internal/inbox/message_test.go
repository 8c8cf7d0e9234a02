package inbox

import (
	"testing"
	"unsafe"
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

func TestRecordsFollowTheNumberOfMessagesAndNotTheirSize(t *testing.T) {
	s := Sender{in: new(Inbox), window: 1 << 30, room: 1 << 30}
	for n := 1; n <= 4*maxBatch; n++ {
		s.room -= 64 << 10
		s.newMessage(&Header{}, 64<<10, 64<<10)
		if made := s.in.spareMessages.made; made < n || made >= min(2*n, n+maxBatch) {
			t.Fatalf("%d messages have %d records", n, made)
		}
	}
}

func TestAMessageCostsWhatItsRecordTakes(t *testing.T) {
	if size := unsafe.Sizeof(Message{}); size > MessageCost {
		t.Errorf("a record takes %d bytes", size)
	}
}

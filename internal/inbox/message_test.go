package inbox

import "testing"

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

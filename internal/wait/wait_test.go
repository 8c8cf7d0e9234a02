package wait

import "testing"

func TestSoonSignalsEveryCaller(t *testing.T) {
	a, b := make(chan struct{}, 1), make(chan struct{}, 1)
	for range 20 {
		Soon(a)
		Soon(b)
		<-a
		<-b
	}
}

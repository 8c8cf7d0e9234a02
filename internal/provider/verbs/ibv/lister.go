package ibv

import (
	"runtime"
	"sync"
)

// Before rdma-core 52, librdmacm sorts devices by the low 32 bits of the difference of their
// addresses. If two lie far apart it can drop the wrong one when the list changes, and then
// deadlock. They do lie far apart if different threads first saw them, since each has its own
// malloc arena. So one thread makes every call that may list the devices. Once it has seen a
// device it stays for the life of the process, as the library's own descriptors do.
var lister struct {
	sync.Mutex
	calls  chan func() // nil while there is no thread
	needed bool
}

// onLister runs a call that does not block on that thread.
func onLister(call func() error) error {
	lister.Lock()
	defer lister.Unlock()
	if lister.calls == nil {
		lister.calls = make(chan func())
		go serveLister(lister.calls)
	}
	result := make(chan error)
	lister.calls <- func() { result <- call() }
	err := <-result
	if !lister.needed {
		close(lister.calls)
		lister.calls = nil
	}
	return err
}

func serveLister(calls <-chan func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for call := range calls {
		call()
	}
}

// createOnLister is create for a function that succeeds only if there is a device, or that counts them in n.
func createOnLister[T any](s *symbol, n *int32) (object *T, err error) {
	err = onLister(func() (err error) {
		if object, err = create[T](s, ptr(n)); err == nil && (n == nil || *n > 0) {
			lister.needed = true
		}
		return err
	})
	return object, err
}

// doOnLister is do on that thread.
func (s *symbol) doOnLister(args ...arg) error {
	return onLister(func() error { return s.do(args...) })
}

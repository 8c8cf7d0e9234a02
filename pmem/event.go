package pmem

// An event wakes those who wait for it, and costs nothing while nobody does. Its user has a lock.
type event struct{ c chan struct{} }

func (e *event) next() <-chan struct{} {
	if e.c == nil {
		e.c = make(chan struct{})
	}
	return e.c
}

func (e *event) signal() {
	if e.c != nil {
		close(e.c)
		e.c = nil
	}
}

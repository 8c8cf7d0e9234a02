// Package queue has the engine's containers. None allocates in the steady state, none
// is safe for concurrent use, and the zero value of each is empty.
package queue

// Ring is a queue of values that grows as needed.
type Ring[T any] struct {
	items   []T
	head, n int
}

// Len returns the number of items.
func (r *Ring[T]) Len() int { return r.n }

// Push adds a zero item at the back and returns it.
func (r *Ring[T]) Push() *T {
	if r.n == len(r.items) {
		r.grow()
	}
	r.n++
	return &r.items[(r.head+r.n-1)&(len(r.items)-1)]
}

func (r *Ring[T]) grow() {
	items := make([]T, max(8, 2*r.n))
	copy(items[copy(items, r.items[r.head:]):], r.items[:r.head])
	r.items, r.head = items, 0
}

// At returns the item i places from the front.
func (r *Ring[T]) At(i int) *T { return &r.items[(r.head+i)&(len(r.items)-1)] }

// Pop removes the item at the front and returns it.
func (r *Ring[T]) Pop() (v T) {
	v, r.items[r.head] = r.items[r.head], v
	r.head = (r.head + 1) & (len(r.items) - 1)
	r.n--
	return v
}

// Drain moves as many items as fit from the front to out, and returns how many.
func (r *Ring[T]) Drain(out []T) (n int) {
	for r.n > 0 && n < len(out) {
		run := r.items[r.head:min(len(r.items), r.head+min(r.n, len(out)-n))]
		n += copy(out[n:], run)
		clear(run)
		r.head, r.n = (r.head+len(run))&(len(r.items)-1), r.n-len(run)
	}
	return n
}

// Trim frees the storage of an empty ring.
func (r *Ring[T]) Trim() {
	if r.n == 0 {
		*r = Ring[T]{}
	}
}

// Put stores v in a map that is made on first use.
func Put[K comparable, V any](m *map[K]V, k K, v V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[k] = v
}

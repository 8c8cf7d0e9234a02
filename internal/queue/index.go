package queue

// Index finds items by key, oldest first. An item may be filed under several.
type Index[K comparable, T any] struct {
	first map[K]*Entry[K, T] // of a circular list
	spare *Entry[K, T]
	Steps uint64 // items filed or compared, by which tests know the cost of a search
}

// Entry is an item's own record of where it is filed: nil if nowhere.
type Entry[K comparable, T any] struct {
	prev, next *Entry[K, T]
	sibling    *Entry[K, T] // the same item under another key
	key        K
	item       *T
}

// Len returns the number of keys in use.
func (x *Index[K, T]) Len() int { return len(x.first) }

// Add files item last under k.
func (x *Index[K, T]) Add(k K, item *T, filed **Entry[K, T]) {
	e := x.spare
	if e == nil {
		e = new(Entry[K, T])
	}
	x.spare = e.next
	x.Steps++
	*e = Entry[K, T]{prev: e, next: e, sibling: *filed, key: k, item: item}
	*filed = e
	if first := x.first[k]; first != nil {
		e.prev, e.next = first.prev, first
		first.prev.next, first.prev = e, e
	} else {
		Put(&x.first, k, e)
	}
}

// MoveBefore moves e, the last under its key, in front of another there.
func (x *Index[K, T]) MoveBefore(e, later *Entry[K, T]) {
	if x.first[e.key] == later {
		x.first[e.key] = e
		return
	}
	e.prev.next, e.next.prev = e.next, e.prev
	e.prev, e.next = later.prev, later
	later.prev.next, later.prev = e, e
}

// Remove takes an item from under all its keys.
func (x *Index[K, T]) Remove(filed **Entry[K, T]) {
	for e := *filed; e != nil; e = *filed {
		*filed = e.sibling
		if e.next == e {
			delete(x.first, e.key)
		} else if e.prev.next, e.next.prev = e.next, e.prev; x.first[e.key] == e {
			x.first[e.key] = e.next
		}
		*e = Entry[K, T]{next: x.spare}
		x.spare = e
	}
}

// Find returns the oldest item under k that fits, or nil.
func (x *Index[K, T]) Find(k K, fits func(*T) bool) *T {
	first := x.first[k]
	for e := first; e != nil; {
		if x.Steps++; fits(e.item) {
			return e.item
		}
		if e = e.next; e == first {
			break
		}
	}
	return nil
}

// Trim frees the storage of an empty index.
func (x *Index[K, T]) Trim() {
	if len(x.first) == 0 {
		x.first, x.spare = nil, nil
	}
}

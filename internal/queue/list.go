package queue

import "iter"

// List is a queue of items that hold their own Node, and can leave from any place.
type List[T any] struct{ head, tail *Node[T] }

// Node is an item's place in at most one list. Item is set once, by the item's maker.
type Node[T any] struct {
	Item       *T
	list       *List[T]
	prev, next *Node[T]
}

func (n *Node[T]) item() *T {
	if n == nil {
		return nil
	}
	return n.Item
}

// Empty reports whether the list has no item.
func (l *List[T]) Empty() bool { return l.head == nil }

// First returns the oldest item, or nil.
func (l *List[T]) First() *T { return l.head.item() }

// Last returns the newest item, or nil.
func (l *List[T]) Last() *T { return l.tail.item() }

// Next returns the item after n, or nil.
func (n *Node[T]) Next() *T { return n.next.item() }

// Front returns the first item of the list that n is in, or nil if it is in none.
func (n *Node[T]) Front() *T {
	if n.list == nil {
		return nil
	}
	return n.list.First()
}

// In reports whether n is in l.
func (n *Node[T]) In(l *List[T]) bool { return n.list == l }

// Push adds n, which is in no list, at the back.
func (l *List[T]) Push(n *Node[T]) {
	n.list, n.prev = l, l.tail
	if l.tail == nil {
		l.head = n
	} else {
		l.tail.next = n
	}
	l.tail = n
}

// Insert adds n, which is in no list, behind another, or in front if that is nil.
func (l *List[T]) Insert(n, after *Node[T]) {
	n.list, n.prev, n.next = l, after, l.head
	if after == nil {
		l.head = n
	} else {
		n.next, after.next = after.next, n
	}
	if n.next == nil {
		l.tail = n
	} else {
		n.next.prev = n
	}
}

// Remove takes n out of its list, if it is in one.
func (n *Node[T]) Remove() {
	l, prev, next := n.list, n.prev, n.next
	if l == nil {
		return
	}
	if prev == nil {
		l.head = next
	} else {
		prev.next = next
	}
	if next == nil {
		l.tail = prev
	} else {
		next.prev = prev
	}
	n.list, n.prev, n.next = nil, nil, nil // or it would keep its neighbours alive
}

// All yields the items in order. The one just yielded may be removed.
func (l *List[T]) All() iter.Seq[*T] {
	return func(yield func(*T) bool) {
		for n := l.head; n != nil; {
			item := n.Item
			if n = n.next; !yield(item) {
				return
			}
		}
	}
}

// Unfiled yields, oldest first, the items at the back of the list that an Index has yet
// to see. Since it is given them in order, those that it has are always the front.
func (l *List[T]) Unfiled(filed func(*T) bool) iter.Seq[*T] {
	return func(yield func(*T) bool) {
		var first *Node[T]
		for n := l.tail; n != nil && !filed(n.Item); n = n.prev {
			first = n
		}
		for first != nil && yield(first.Item) {
			first = first.next
		}
	}
}

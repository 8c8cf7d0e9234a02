package memory

// spanTree finds regions by address, although they may overlap, in a time that grows
// with the logarithm of their number. It is a treap: in order of start and id, and a
// heap by the regions' random bases. Nil is the empty tree.
type spanTree struct {
	region      *Region
	span        Span
	reach       uintptr // the highest end in the tree
	left, right *spanTree
}

func (t *spanTree) before(r *Region) bool {
	start := SpanOf(r.Buf).Start
	return t.span.Start < start || t.span.Start == start && t.region.ID < r.ID
}

func (t *spanTree) refresh() *spanTree {
	t.reach = t.span.End
	if t.left != nil {
		t.reach = max(t.reach, t.left.reach)
	}
	if t.right != nil {
		t.reach = max(t.reach, t.right.reach)
	}
	return t
}

// split returns the regions that come before r, and the others.
func (t *spanTree) split(r *Region) (low, high *spanTree) {
	switch {
	case t == nil:
		return nil, nil
	case t.before(r):
		t.right, high = t.right.split(r)
		return t.refresh(), high
	}
	low, t.left = t.left.split(r)
	return low, t.refresh()
}

// join appends a tree whose regions all come later.
func (t *spanTree) join(high *spanTree) *spanTree {
	switch {
	case t == nil:
		return high
	case high == nil:
		return t
	case t.region.Base > high.region.Base:
		t.right = t.right.join(high)
		return t.refresh()
	}
	high.left = t.join(high.left)
	return high.refresh()
}

func (t *spanTree) with(r *Region) *spanTree {
	low, high := t.split(r)
	return low.join((&spanTree{region: r, span: SpanOf(r.Buf)}).refresh()).join(high)
}

// without removes r, which must be there.
func (t *spanTree) without(r *Region) *spanTree {
	switch {
	case t.region == r:
		return t.left.join(t.right)
	case t.before(r):
		t.right = t.right.without(r)
	default:
		t.left = t.left.without(r)
	}
	return t.refresh()
}

// find returns the last open region that holds all of s, or nil.
func (t *spanTree) find(s Span) *Region {
	for ; t != nil && t.reach >= s.End; t = t.left {
		if t.span.Start > s.Start {
			continue
		}
		if r := t.right.find(s); r != nil {
			return r
		}
		if t.span.Contains(s) && !t.region.Closed() {
			return t.region
		}
	}
	return nil
}

// overlapping appends the regions that share an address with s.
func (t *spanTree) overlapping(s Span, found []*Region) []*Region {
	for ; t != nil && t.reach > s.Start; t = t.left {
		if t.span.Start < s.End {
			if found = t.right.overlapping(s, found); t.span.Overlaps(s) {
				found = append(found, t.region)
			}
		}
	}
	return found
}

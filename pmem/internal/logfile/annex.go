package logfile

import "slices"

const (
	// MaxPast is how many of its earlier sets a log remembers.
	MaxPast = 16
	// MaxName is the longest name of a member.
	MaxName = 255
)

// A Roster is what a replica knows of the log's replicas. It is empty in version 1.
type Roster struct {
	Self    uint64   // this replica's own number; random
	Settled uint64   // the serial of the last set known to have been agreed; 0 if none
	Sets    []Set    // that one, and those proposed since
	Past    []uint64 // the serials of sets that this log descends from, oldest first
}

// A Set is the replicas with which a log was opened.
type Set struct {
	Serial  uint64 // a count in the upper half, and a random number in the lower
	Members []Member
}

// A Member is a replica in a set.
type Member struct {
	ID   uint64 // its Self
	Name string // its address then
}

// Alone reports whether this is the log's only replica. Version 1 does not say.
func (r *Roster) Alone() bool {
	return len(r.Sets) > 0 && !slices.ContainsFunc(r.Sets, func(s Set) bool { return len(s.Members) != 1 || s.Members[0].ID != r.Self })
}

// KeepsTail reports whether whole appends past Committed are sure to stay: no other replica
// can lack them, and they are not a writer's first group.
func (s *State) KeepsTail() bool { return s.Alone() && s.LastTerm().Start < s.Committed }

// appendAnnex encodes the parts of a state that version 1 lacks.
func (s *State) appendAnnex(b []byte) []byte {
	b = append(le.AppendUint64(b, uint64(s.Shift)), byte(len(s.Runs)))
	for _, r := range s.Runs {
		b = le.AppendUint64(le.AppendUint64(b, uint64(r.Off)), uint64(r.Len))
	}
	b = append(le.AppendUint64(le.AppendUint64(b, s.Self), s.Settled), byte(len(s.Past)))
	for _, serial := range s.Past {
		b = le.AppendUint64(b, serial)
	}
	b = append(b, byte(len(s.Sets)))
	names := map[uint64]string{}
	for _, set := range s.Sets {
		b = append(le.AppendUint64(b, set.Serial), byte(len(set.Members)))
		for _, m := range set.Members {
			if b = le.AppendUint64(b, m.ID); names[m.ID] == m.Name {
				b = append(b, 0)
			} else {
				b, names[m.ID] = append(append(b, byte(len(m.Name))), m.Name...), m.Name
			}
		}
	}
	return b
}

// parseAnnex reports whether b is sound. The state has its Capacity.
func (s *State) parseAnnex(b []byte) (ok bool) {
	ok = true
	take := func(n int) []byte {
		if ok = ok && n <= len(b); !ok {
			return make([]byte, n)
		}
		defer func() { b = b[n:] }()
		return b[:n]
	}
	count, word := func() int { return int(take(1)[0]) }, func() uint64 { return le.Uint64(take(8)) }
	s.Shift = int64(word())
	for range count() {
		s.Runs = append(s.Runs, Run{int64(word()), int64(word())})
	}
	s.Self, s.Settled = word(), word()
	for range count() {
		s.Past = append(s.Past, word())
	}
	names := map[uint64]string{}
	for range count() {
		set := Set{Serial: word()}
		for range count() {
			id := word()
			if name := take(count()); len(name) > 0 {
				names[id] = string(name)
			}
			set.Members = append(set.Members, Member{id, names[id]})
		}
		s.Sets = append(s.Sets, set)
	}
	return ok && len(b) == 0 && s.valid()
}

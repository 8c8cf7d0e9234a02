package pmem

import (
	"cmp"
	"maps"
	"slices"

	"github.com/weft/weft/pmem/internal/logfile"
)

// maxReplicas is the most that a log can be opened with.
const maxReplicas = 16

// A setChange makes the members of a recovery the log's set.
//
// A writer uses all of its set, so any one of them has every acknowledged record. An opener with
// more than half of a set therefore has the log's end, or finds a later set to hold itself to.
// For that a new set is first proposed on all members, beside the sets that it replaces, and only then agreed.
// A proposal binds whoever sees it, since it may have been agreed on a replica that is not there.
type setChange struct{ found, proposed, agreed logfile.Roster }

// planSetChange gives the members their numbers, and refuses too few of them.
func planSetChange(members []*member, lead *member, without []string) (c setChange, err error) {
	var next logfile.Set
	given, sets := map[uint64]bool{}, map[uint64]logfile.Set{}
	for _, m := range members {
		// A file that was copied from another member is a new one.
		if m.self = m.found.Self; m.self == 0 || given[m.self] {
			m.self = logfile.Random() | 1
		}
		name := m.name()
		given[m.self], next.Members = true, append(next.Members, logfile.Member{ID: m.self, Name: name[:min(len(name), logfile.MaxName)]})
		c.found.Settled = max(c.found.Settled, m.found.Settled)
		for _, s := range m.found.Sets {
			sets[s.Serial] = s
		}
	}
	slices.SortFunc(next.Members, func(a, b logfile.Member) int { return cmp.Compare(a.ID, b.ID) })
	c.found.Past = slices.Clone(lead.found.Past)
	var missing []string
	for _, serial := range slices.Sorted(maps.Keys(sets)) {
		if next.Serial = serial; serial < c.found.Settled {
			continue
		}
		present, absent := attendance(sets[serial], given, without)
		if present <= len(absent) {
			missing = append(missing, absent...)
		}
		if present > 0 && !slices.Contains(c.found.Past, serial) {
			c.found.Past = append(c.found.Past, serial)
		}
		c.found.Sets = append(c.found.Sets, sets[serial])
	}
	if slices.Sort(missing); len(missing) > 0 {
		return c, &MissingError{Addrs: slices.Compact(missing)}
	}
	c.found.Past = c.found.Past[max(0, len(c.found.Past)-logfile.MaxPast):]

	same := func(s logfile.Set) bool {
		return slices.EqualFunc(s.Members, next.Members, func(a, b logfile.Member) bool { return a.ID == b.ID })
	}
	unchanged := len(c.found.Sets) == 1 && next.Serial == c.found.Settled && same(c.found.Sets[0])
	if !unchanged {
		next.Serial = (next.Serial>>32+1)<<32 | logfile.Random()>>32
	}
	c.proposed = c.found
	c.proposed.Sets = append(slices.DeleteFunc(slices.Clone(c.found.Sets), same), next)
	c.agreed = logfile.Roster{Settled: next.Serial, Sets: []logfile.Set{next}, Past: c.found.Past}
	return c, nil
}

// attendance counts the members of a set that are given, and names those that are neither given nor given up.
func attendance(s logfile.Set, given map[uint64]bool, without []string) (present int, absent []string) {
	for _, m := range s.Members {
		if name := printable(m.Name); given[m.ID] {
			present++
		} else if !slices.Contains(without, name) {
			absent = append(absent, name)
		}
	}
	return present, absent
}

// descends reports whether a log has come from the set that a replica was last in, which then cannot have gone another way.
func descends(log, replica logfile.Roster) bool {
	return replica.Settled != 0 && (replica.Settled == log.Settled || slices.Contains(log.Past, replica.Settled))
}

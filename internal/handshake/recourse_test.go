package handshake

import (
	"context"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestAMoveLeavesTimeForWhatComesNext(t *testing.T) {
	h := &Host{Meeting: Choice{Name: "iwarp"}, Choices: []Choice{{Name: "verbs", Twin: "netdirect"}, {Name: "shm"}, {Name: "iwarp"}}}
	common := func(name string) int {
		return slices.IndexFunc(h.Choices, func(c Choice) bool { return c.reaches(name) })
	}
	for _, c := range []struct {
		rest              string
		next              recourse
		spent, left, want time.Duration // in seconds
	}{
		{"shm iwarp", stayOnTCP, 0, 10, 5},
		{"iwarp", stayOnTCP, 0, 60, 8},
		{"iwarp", stayOnTCP, 16, 60, 2},
		{"shm", anotherMove, 0, 10, 5},
		{"", noRecourse, 0, 10, 8},
		{"", noRecourse, 10, 60, 8},
		{"netdirect unknown", noRecourse, 0, 60, 16},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), c.left*time.Second)
			defer cancel()
			next := h.recourse(0, strings.Fields(c.rest), common)
			if got := next.limit(ctx, time.Now().Add(-c.spent*time.Second)); next != c.next || got != c.want*time.Second {
				t.Errorf("%+v: got %d and %v", c, next, got)
			}
		})
	}
}

// Keys, their tokens, and what they grant.
//
// A key is what goes on the wire as an STag. Its middle 16 bits are a slot in a
// table. Its top bit is set and the top bit of its low byte is not, so a key in the
// wrong byte order is never valid.
#include "standin.h"

const char *const verdict_names[] = {"granted", "no region has that key", "outside the region", "the region lacks the right"};

static grant *table[1 << 16];
static uint16_t last_slot;
static uint32_t n_grants;

static uint16_t slot_of(uint32_t key) { return (uint16_t)(key >> 8); }

// Both conversions are their own inverses.
uint32_t key_of_local(uint32_t token) { return settings.onekey ? token : token ^ 0x805A3C00; }
uint32_t key_of_remote(uint32_t token) { return settings.swap ? __builtin_bswap32(token) : token; }

bool keys_left(void) { return n_grants < COUNT(table); }

void grant_add(grant *g) {
	while (table[++last_slot]) {}
	table[last_slot] = g;
	n_grants++;
	g->key = 0x80000000 | (draw() & 0x7F00007F) | (uint32_t)last_slot << 8;
}

void grant_remove(grant *g) {
	table[slot_of(g->key)] = NULL;
	n_grants--;
}

verdict grant_covers(const grant *g, uint64_t at, uint64_t n, uint32_t rights) {
	if (at < g->base || n > g->size || at - g->base > g->size - n) return BAD_RANGE;
	return (g->rights & rights) == rights ? GRANTED : BAD_RIGHTS;
}

verdict check_access(qp *p, uint32_t key, uint64_t at, uint64_t n, uint32_t rights) {
	grant *g = table[slot_of(key)];
	bool remote = rights == MR_REMOTE_READ || rights == MR_REMOTE_WRITE;
	if (!g || g->key != key || g->adapter != p->o.adapter || !g->open || (g->only && (g->only != p || !remote))) return BAD_KEY;
	return grant_covers(g, at, n, rights);
}

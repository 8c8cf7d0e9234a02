// Memory regions.
#include "standin.h"

struct region {
	object o;
	enum { EMPTY, PINNING, PINNED, UNPINNING } state;
	grant grant;
	int windows; // that are bound to it
};

verdict region_hold(region *r, uint64_t at, uint64_t n, uint32_t rights) {
	verdict v = r->state == PINNED ? grant_covers(&r->grant, at, n, rights) : BAD_KEY;
	r->windows += v == GRANTED;
	return v;
}

void region_drop(region *r) { r->windows--; }

// mapped reports whether all of a range is memory with one of these protections.
static bool mapped(uint64_t at, uint64_t n, DWORD protections) {
	MEMORY_BASIC_INFORMATION m;
	if (at + n < at) return false;
	for (uint64_t end = at + n; at < end; at = (uint64_t)m.BaseAddress + m.RegionSize)
		if (!VirtualQuery((void *)at, &m, sizeof m) || m.State != MEM_COMMIT || !(m.Protect & protections)) return false;
	return true;
}

enum {
	WRITABLE = PAGE_READWRITE | PAGE_WRITECOPY | PAGE_EXECUTE_READWRITE | PAGE_EXECUTE_WRITECOPY,
	READABLE = WRITABLE | PAGE_READONLY | PAGE_EXECUTE_READ,
};

static void registered(object *o, status s) {
	(void)s;
	region *r = (region *)o;
	r->state = PINNED;
	r->grant.open = true;
}

static void deregistered(object *o, status s) {
	(void)s;
	region *r = (region *)o;
	if (!mapped(r->grant.base, r->grant.size, READABLE)) violate(V_ORDER, 0, "memory at %#llx was freed while registered", r->grant.base);
	grant_remove(&r->grant);
	o->adapter->pinned -= r->grant.size;
	live[REGISTRATION]--;
	r->state = EMPTY;
}

static wide Register(region *r, uint8_t *buffer, uint64_t size, uint32_t flags, OVERLAPPED *ov) {
	OVERLAPPED_METHOD(r, ov);
	adapter *a = r->o.adapter;
	uint64_t base = (uint64_t)buffer;
	uint32_t known = MR_REMOTE_READ | MR_REMOTE_WRITE | MR_READ_SINK | MR_DO_NOT_SECURE;
	if (r->state != EMPTY) return widen(violate(V_ORDER, S_INVALID_DEVICE_STATE, "Register on a region that is in use"));
	if (flags & ~known || (flags & MR_REMOTE_WRITE) == (MR_REMOTE_WRITE & ~MR_LOCAL_WRITE))
		return widen(violate(V_FLAGS, S_INVALID_PARAMETER, "Register with flags %#x", flags));
	if (!size) return widen(violate(V_EMPTY, S_ACCESS_VIOLATION, "Register of no bytes"));
	if (size > a->info.registration)
		return widen(violate(V_LIMIT, S_INVALID_PARAMETER, "Register of %llu bytes, over %llu", size, a->info.registration));
	if (!mapped(base, size, READABLE))
		return widen(violate(V_ARGUMENT, S_ACCESS_VIOLATION, "Register of %llu bytes at %#llx, which are not all mapped", size, base));

	// A caller cannot foresee these two, so they are no violations.
	if (flags & MR_LOCAL_WRITE && !mapped(base, size, WRITABLE))
		return widen(finish_by_seed(&r->o, ov, S_ACCESS_VIOLATION, NULL, NULL));
	if (a->pinned + size > settings.pinned || !keys_left())
		return widen(finish_by_seed(&r->o, ov, S_INSUFFICIENT_RESOURCES, NULL, NULL));

	r->grant = (grant){.adapter = a, .base = base, .size = size, .rights = flags};
	grant_add(&r->grant);
	r->state = PINNING;
	a->pinned += size;
	live[REGISTRATION]++;
	return widen(finish_by_seed(&r->o, ov, 0, registered, &r->o));
}

static status check_registered(region *r, const char *call) {
	if (r->state == PINNED) return 0;
	return violate(V_ORDER, S_INVALID_DEVICE_STATE, "%s on a region that is not registered, or not known to be", call);
}

static wide Deregister(region *r, OVERLAPPED *ov) {
	METHOD(r);
	TRY(check_idle(ov, __func__));
	TRY(check_registered(r, __func__));
	if (r->windows) return widen(violate(V_ORDER, S_DEVICE_BUSY, "Deregister of a region with %d windows bound to it", r->windows));
	r->state = UNPINNING;
	return widen(finish_by_seed(&r->o, ov, 0, deregistered, &r->o));
}

static wide GetLocalToken(region *r) {
	METHOD(r);
	return widen(check_registered(r, __func__) ? 0 : key_of_local(r->grant.key));
}

static wide GetRemoteToken(region *r) {
	METHOD(r);
	return widen(check_registered(r, __func__) ? 0 : key_of_remote(r->grant.key));
}

static void destroy(object *o) {
	region *r = (region *)o;
	if (r->state == EMPTY) return;
	violate(V_LEAK, 0, "Release of a region before Deregister has finished leaves %llu bytes locked", r->grant.size);
	deregistered(o, 0);
}

static const struct region_slots slots = {OVERLAPPED_METHODS, Register, Deregister, GetLocalToken, GetRemoteToken};
static const struct class class = {
	.kind = REGION, .iid = GUID_REGION, .slots = &slots, .size = sizeof(region), .overlapped = true, .destroy = destroy,
};

wide CreateMemoryRegion(adapter *a, const GUID *iid, HANDLE file, void **out) {
	WORKING_METHOD(a);
	return widen(create(&class, a, iid, file, out));
}

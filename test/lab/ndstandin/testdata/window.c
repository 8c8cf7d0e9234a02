// Memory windows. A window has its token once Bind returns, opens when the send
// queue gets to that request, and shuts when it gets to the Invalidate.
#include "standin.h"

struct window {
	object o;
	bool bound, invalidating;
	region *region;
	grant grant;
};

status window_bind(qp *p, work *w, region *r, uint64_t at, uint64_t n) {
	window *m = w->window;
	uint64_t most = p->o.adapter->info.window;
	if (!(w->flags & (OP_ALLOW_READ | OP_ALLOW_WRITE))) return violate(V_FLAGS, S_INVALID_PARAMETER_N(6), "Bind with no rights");
	if (m->bound) return violate(V_ORDER, S_INVALID_DEVICE_STATE, "Bind of a window that is bound");
	if (!n) return violate(V_EMPTY, S_INVALID_PARAMETER_N(5), "Bind of no bytes");
	if (most && n > most) return violate(V_LIMIT, S_INVALID_PARAMETER_N(5), "Bind of %llu bytes, over %llu", n, most);
	if (!keys_left()) return S_INSUFFICIENT_RESOURCES;
	verdict v = region_hold(r, at, n, w->flags & OP_ALLOW_WRITE ? MR_LOCAL_WRITE : 0);
	if (v != GRANTED)
		return violate(v == BAD_RIGHTS ? V_RIGHTS : V_UNREGISTERED, S_ACCESS_VIOLATION, "Bind of %llu bytes at %#llx: %s", n, at, verdict_names[v]);
	uint32_t rights = (w->flags & OP_ALLOW_READ ? MR_REMOTE_READ : 0) | (w->flags & OP_ALLOW_WRITE ? MR_REMOTE_WRITE : 0);
	m->bound = true;
	m->region = r;
	m->grant = (grant){.adapter = p->o.adapter, .only = p, .base = at, .size = n, .rights = rights};
	grant_add(&m->grant);
	return 0;
}

void window_invalidate(qp *p, work *w) {
	window *m = w->window;
	if (!m->bound || m->invalidating) w->doom = violate(V_ORDER, S_INVALID_DEVICE_REQUEST, "Invalidate of a window that is not bound");
	else if (m->grant.only != p) w->doom = violate(V_ARGUMENT, S_INVALID_DEVICE_REQUEST, "Invalidate of a window that another queue pair has bound");
	else m->invalidating = true;
}

static void unbind(object *o) {
	window *m = (window *)o;
	if (!m->bound) return;
	grant_remove(&m->grant);
	region_drop(m->region);
	m->bound = m->invalidating = false;
}

status window_execute(work *w) {
	window *m = w->window;
	if (!m->o.refs) return violate(V_RELEASED, S_INVALID_DEVICE_REQUEST, "a window was released with a request for it in the queue");
	if (w->type == TYPE_BIND) m->grant.open = true;
	else unbind(&m->o);
	return 0;
}

static wide GetRemoteToken(window *m) {
	METHOD(m);
	if (!m->bound) return widen(violate(V_ORDER, 0, "GetRemoteToken on a window that is not bound"));
	return widen(key_of_remote(m->grant.key));
}

static const struct window_slots slots = {UNKNOWN_METHODS, GetRemoteToken};
static const struct class class = {.kind = WINDOW, .iid = GUID_WINDOW, .slots = &slots, .size = sizeof(window), .destroy = unbind};

wide CreateMemoryWindow(adapter *a, const GUID *iid, void **out) {
	WORKING_METHOD(a);
	return widen(settings.windows ? create(&class, a, iid, NULL, out) : S_NOT_SUPPORTED);
}

// What all objects share: creation, references and the checks that begin a method.
#include "standin.h"

SRWLOCK big_lock = SRWLOCK_INIT;
static object *objects;

object *live_objects(void) { return objects; }

void *allocate(size_t n) {
	void *p = calloc(1, n);
	if (!p) abort();
	return p;
}

// A thread never ends, and waits for another job instead: Wine 8 can kill a process with a
// signal if one of its threads ends just as it exits.
typedef struct worker {
	struct worker *next;
	LPTHREAD_START_ROUTINE run; // NULL while it is idle
	void *arg;
	CONDITION_VARIABLE wake;
} worker;

static SRWLOCK idle_lock = SRWLOCK_INIT;
static worker *idle;

static DWORD WINAPI do_jobs(void *arg) {
	for (worker *w = arg;;) {
		w->run(w->arg);
		AcquireSRWLockExclusive(&idle_lock);
		w->run = NULL, w->next = idle, idle = w;
		while (!w->run) SleepConditionVariableSRW(&w->wake, &idle_lock, INFINITE, 0);
		ReleaseSRWLockExclusive(&idle_lock);
	}
	return 0;
}

void spawn(LPTHREAD_START_ROUTINE run, void *arg) {
	AcquireSRWLockExclusive(&idle_lock);
	worker *w = idle;
	if (w) {
		idle = w->next, w->run = run, w->arg = arg;
		WakeConditionVariable(&w->wake);
	}
	ReleaseSRWLockExclusive(&idle_lock);
	if (w) return;
	w = allocate(sizeof *w);
	w->run = run, w->arg = arg;
	HANDLE thread = CreateThread(NULL, 256 << 10, do_jobs, w, STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
	if (!thread) abort();
	CloseHandle(thread);
}

status check_live(object *o, const char *call) {
	if (o->refs) return 0;
	return violate(V_RELEASED, S_INVALID_HANDLE, "%s on a released %s", call, kind_names[o->class->kind]);
}

status check_working(object *o, const char *call) {
	status s = check_live(o, call);
	if (s) return s;
	return o->adapter && o->adapter->removed ? S_DEVICE_REMOVED : fault(call);
}

status check_argument(object *self, void *argument, kind k, const char *call) {
	object *o = argument;
	if (!o || o->class->kind != k || o->adapter != self->adapter)
		return violate(V_ARGUMENT, S_INVALID_PARAMETER, "%s needs a %s of the same adapter", call, kind_names[k]);
	if (!o->refs) return violate(V_RELEASED, S_INVALID_HANDLE, "%s with a released %s", call, kind_names[k]);
	return 0;
}

static bool same_guid(const GUID *a, const GUID *b) { return a && !memcmp(a, b, sizeof *a); }

status create(const struct class *c, adapter *a, const GUID *iid, HANDLE handle, void **out) {
	const char *name = kind_names[c->kind];
	if (!out) return violate(V_ARGUMENT, S_INVALID_PARAMETER, "nowhere to put a new %s", name);
	if (!same_guid(iid, &c->iid)) return violate(V_ARGUMENT, (status)E_NOINTERFACE, "the wrong IID for a %s", name);
	file *f = NULL;
	if (c->overlapped && !(f = file_hold(handle)))
		return violate(V_ARGUMENT, S_INVALID_HANDLE, "a %s needs an open handle from CreateOverlappedFile", name);
	object *o = *out = allocate(c->size);
	*o = (object){.slots = c->slots, .class = c, .next = objects, .link = &objects, .adapter = a, .file = f, .refs = 1};
	if (objects) objects->link = &o->next;
	objects = o;
	live[c->kind]++;
	return 0;
}

wide QueryInterface(object *o, const GUID *iid, void **out) {
	METHOD(o);
	static const GUID unknown = GUID_UNKNOWN, overlapped = GUID_OVERLAPPED;
	*out = NULL;
	if (!same_guid(iid, &o->class->iid) && !same_guid(iid, &unknown) && !(o->file && same_guid(iid, &overlapped)))
		return widen((status)E_NOINTERFACE);
	o->refs++;
	*out = o;
	return widen(0);
}

// Drivers' counts are unreliable, so AddRef and Release return nonsense.
wide AddRef(object *o) {
	METHOD(o);
	o->refs++;
	return widen(draw() % 3);
}

wide Release(object *o) {
	METHOD(o);
	if (--o->refs == 0) {
		if ((*o->link = o->next)) o->next->link = o->link;
		live[o->class->kind]--;
		if (o->class->destroy) o->class->destroy(o);
		if (o->file) {
			disown_requests(o);
			file_drop(o->file);
		}
	}
	return widen(draw() % 3);
}

wide Unsupported(object *o) {
	METHOD(o);
	return widen(violate(V_LIMIT, S_NOT_SUPPORTED, "there are no shared receive queues or CQ resizing"));
}

void remove_device(adapter *a) {
	for (object *o = objects; o; o = o->next) {
		if (!o->adapter || (a && o->adapter != a)) continue;
		o->adapter->removed = true;
		finish(o, R_ANY, NULL, S_DEVICE_REMOVED);
	}
	for (object *o = objects; o; o = o->next)
		if (o->adapter && o->adapter->removed && o->class->remove) o->class->remove(o);
}

// StandinRemove removes the device from under every open adapter.
EXPORT void StandinRemove(void) {
	lock();
	remove_device(NULL);
	unlock();
}

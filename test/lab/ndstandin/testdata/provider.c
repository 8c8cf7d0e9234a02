// The DLL's entry point, its class factory, the provider and the adapter.
#include "standin.h"

static wide CreateOverlappedFile(adapter *a, HANDLE *out) {
	WORKING_METHOD(a);
	return widen(file_create(out));
}

static wide Query(adapter *a, nd_info *info, uint32_t *size) {
	WORKING_METHOD(a);
	uint32_t room = *size;
	*size = sizeof *info;
	if (room < *size) return widen(S_BUFFER_OVERFLOW);
	if (!info || info->version != INFO_VERSION)
		return widen(violate(V_ARGUMENT, S_INVALID_PARAMETER, "Query needs InfoVersion %#x", INFO_VERSION));
	*info = a->info;
	return widen(0);
}

static const struct adapter_slots adapter_slots = {
	UNKNOWN_METHODS, CreateOverlappedFile, Query, QueryAddressList, CreateCompletionQueue, CreateMemoryRegion,
	CreateMemoryWindow, Unsupported, CreateQueuePair, Unsupported, CreateConnector, CreateListener,
};
static const struct class adapter_class = {.kind = ADAPTER, .iid = GUID_ADAPTER, .slots = &adapter_slots, .size = sizeof(adapter)};

static wide ResolveAddress(object *o, const SOCKADDR *given, uint32_t size, uint64_t *id) {
	WORKING_METHOD(o);
	address a;
	TRY(address_take(&a, given, size, __func__));
	if (!address_is_ours(&a)) return widen(S_INVALID_ADDRESS);
	*id = settings.info.id;
	return widen(0);
}

static wide OpenAdapter(object *o, const GUID *iid, uint64_t id, void **out) {
	WORKING_METHOD(o);
	if (id != settings.info.id) return widen(violate(V_ARGUMENT, S_INVALID_PARAMETER, "OpenAdapter of unknown id %#llx", id));
	TRY(create(&adapter_class, NULL, iid, NULL, out));
	adapter *a = *out;
	a->o.adapter = a;
	a->info = settings.info;
	return widen(0);
}

static const struct provider_slots provider_slots = {UNKNOWN_METHODS, QueryAddressList, ResolveAddress, OpenAdapter};
static const struct class provider_class = {.kind = PROVIDER, .iid = GUID_PROVIDER, .slots = &provider_slots, .size = sizeof(object)};

static wide CreateInstance(object *o, void *outer, const GUID *iid, void **out) {
	METHOD(o);
	if (outer) return widen(violate(V_ARGUMENT, (status)CLASS_E_NOAGGREGATION, "CreateInstance with an outer object"));
	return widen(create(&provider_class, NULL, iid, NULL, out));
}

static wide LockServer(object *o, BOOL on) {
	METHOD(o);
	(void)on;
	return widen(0);
}

static const struct factory_slots factory_slots = {UNKNOWN_METHODS, CreateInstance, LockServer};
static const struct class factory_class = {.kind = FACTORY, .iid = GUID_FACTORY, .slots = &factory_slots, .size = sizeof(object)};

// Windows' headers declare this name with another result type, so it is renamed on export.
wide get_class_object(const GUID *clsid, const GUID *iid, void **out) {
	GUARD(start() ? fault("DllGetClassObject") : (status)E_INVALIDARG);
	if (!clsid || !iid || !out) return widen(violate(V_ARGUMENT, (status)E_INVALIDARG, "DllGetClassObject with a null argument"));
	*out = NULL;
	bool factory = !memcmp(iid, &factory_class.iid, sizeof *iid);
	if (settings.entry == (factory ? ENTRY_DIRECT : ENTRY_FACTORY)) return widen((status)E_NOINTERFACE);
	return widen(create(factory ? &factory_class : &provider_class, NULL, iid, NULL, out));
}

//go:build libfabric

// libfabric's own functions, for a libfabric.dll whose one provider is weft. Its other calls are inline.
#include "provider.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

#define EXPORT __declspec(dllexport)

// A program's headers may have longer structures than this file's. The rest is zero.
enum { room_to_grow = 128, max_params = 64 };

struct fi_provider *fi_prov_ini(void);

static int log_level = -1;
static SRWLOCK params_lock = SRWLOCK_INIT;
static struct fi_param params[max_params];
static int param_count;

static BOOL CALLBACK init_once(INIT_ONCE *once, void *argument, void **result)
{
	static const char *const levels[] = {"warn", "trace", "info", "debug"};
	const char *level = weft_getenv("FI_LOG_LEVEL");
	for (int i = 0; level && i < 4; i++)
		if (_stricmp(level, levels[i]) == 0)
			log_level = i;
	weft_system_init();
	fi_prov_ini();
	return TRUE;
}

static void init(void)
{
	static INIT_ONCE once = INIT_ONCE_STATIC_INIT;
	InitOnceExecuteOnce(&once, init_once, NULL, NULL);
}

static void *zeroed(size_t n)
{
	void *p = weft_alloc(n + room_to_grow);
	return p ? memset(p, 0, n + room_to_grow) : NULL;
}

EXPORT uint32_t fi_version(void)
{
	return WEFT_API;
}

EXPORT void fi_freeinfo(struct fi_info *info)
{
	for (struct fi_info *next; info; info = next) {
		void *parts[] = {
			info->src_addr,
			info->dest_addr,
			info->ep_attr ? info->ep_attr->auth_key : NULL,
			info->domain_attr ? info->domain_attr->auth_key : NULL,
			info->domain_attr ? info->domain_attr->name : NULL,
			info->fabric_attr ? info->fabric_attr->name : NULL,
			info->fabric_attr ? info->fabric_attr->prov_name : NULL,
			info->tx_attr,
			info->rx_attr,
			info->ep_attr,
			info->domain_attr,
			info->fabric_attr,
			info,
		};
		next = info->next;
		for (size_t i = 0; i < ARRAYSIZE(parts); i++)
			weft_free(parts[i]);
	}
}

EXPORT struct fi_info *fi_dupinfo(const struct fi_info *info)
{
	init();
	if (info)
		return weft_copy_info(info, WEFT_API);
	struct fi_info *made = zeroed(sizeof *made);
	if (made && (made->tx_attr = zeroed(sizeof *made->tx_attr)) && (made->rx_attr = zeroed(sizeof *made->rx_attr)) &&
	    (made->ep_attr = zeroed(sizeof *made->ep_attr)) && (made->domain_attr = zeroed(sizeof *made->domain_attr)) &&
	    (made->fabric_attr = zeroed(sizeof *made->fabric_attr)))
		return made;
	fi_freeinfo(made);
	return NULL;
}

// answers reports whether the provider may serve a name, such as "verbs;ofi_rxm" or "^sockets".
static bool answers(const char *name)
{
	char text[256];
	size_t n = name ? strcspn(name, ";") : 0;
	if (n == 0 || name[0] == '^' || (n == strlen(weft_provider.name) && _strnicmp(name, weft_provider.name, n) == 0))
		return true;
	snprintf(text, sizeof text, "fi_getinfo: the hint fabric_attr->prov_name is \"%.64s\", and this library has only %.64s: set FI_WEFT_NAME=%.*s", name,
		 weft_provider.name, (int)min(n, 64), name);
	weft_log(FI_LOG_WARN, text);
	return false;
}

EXPORT int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags, const struct fi_info *hints, struct fi_info **info)
{
	int err = 0;
	init();
	*info = NULL;
	if (version > WEFT_API) {
		weft_log(FI_LOG_WARN, "fi_getinfo: the program asks for a later version of libfabric than 2.6");
		return -FI_ENOSYS;
	}
	if (flags == FI_PROV_ATTR_ONLY)
		err = (*info = fi_allocinfo()) ? 0 : -FI_ENOMEM;
	else if (hints && hints->fabric_attr && !answers(hints->fabric_attr->prov_name))
		err = -FI_ENODATA;
	else
		err = weft_provider.getinfo(version, node, service, flags, hints, info);
	for (struct fi_info *i = err ? NULL : *info; i; i = i->next) {
		i->fabric_attr->prov_name = weft_dup_text(weft_provider.name);
		i->fabric_attr->prov_version = weft_provider.version;
		i->fabric_attr->api_version = version;
	}
	return err;
}

EXPORT int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
	init();
	if (!attr || !attr->name)
		return -FI_EINVAL;
	int err = weft_provider.fabric(attr, fabric, context);
	if (!err)
		(*fabric)->api_version = attr->api_version;
	return err;
}

EXPORT int fi_fabric2(struct fi_info *info, struct fid_fabric **fabric, uint64_t flags, void *context)
{
	return flags ? -FI_ENOSYS : fi_fabric(info ? info->fabric_attr : NULL, fabric, context);
}

// Neither of libfabric's services, its cache of registrations and its pluggable log, is here.
EXPORT int fi_open(uint32_t version, const char *name, void *attr, size_t attr_len, uint64_t flags, struct fid **fid, void *context)
{
	return -FI_ENOSYS;
}

EXPORT int fi_log_enabled(const struct fi_provider *provider, enum fi_log_level level, enum fi_log_subsys subsystem)
{
	return (int)level <= log_level;
}

// fi_log_ready lets a line through once in two seconds.
EXPORT int fi_log_ready(const struct fi_provider *provider, enum fi_log_level level, enum fi_log_subsys subsystem, uint64_t *next)
{
	uint64_t now = GetTickCount64();
	if (!fi_log_enabled(provider, level, subsystem) || now < *next)
		return false;
	*next = now + 2000;
	return true;
}

EXPORT void fi_log(const struct fi_provider *provider, enum fi_log_level level, enum fi_log_subsys subsystem, const char *function, int line,
		   const char *format, ...)
{
	char text[WEFT_ERR_DATA];
	va_list args;
	int n = snprintf(text, sizeof text, "libfabric:%lu:%.64s:<%s> ", GetCurrentProcessId(), provider->name, level == FI_LOG_WARN ? "warn" : "info");
	va_start(args, format);
	vsnprintf(text + n, sizeof text - (size_t)n, format, args);
	va_end(args);
	WriteFile(GetStdHandle(STD_ERROR_HANDLE), text, (DWORD)strlen(text), &(DWORD){0}, NULL);
}

static void variable_of(char *variable, size_t size, const struct fi_provider *provider, const char *name)
{
	snprintf(variable, size, "FI_%s%s%s", provider ? provider->name : "", provider ? "_" : "", name);
	for (char *c = variable; *c; c++)
		*c = (char)toupper((unsigned char)*c);
}

EXPORT int fi_param_define(const struct fi_provider *provider, const char *name, enum fi_param_type type, const char *format, ...)
{
	char variable[128], help[1024];
	va_list args;
	if (!name || !format)
		return -FI_EINVAL;
	variable_of(variable, sizeof variable, provider, name);
	va_start(args, format);
	vsnprintf(help, sizeof help, format, args);
	va_end(args);
	AcquireSRWLockExclusive(&params_lock);
	bool room = param_count < max_params;
	if (room)
		params[param_count++] = (struct fi_param){_strdup(variable), type, _strdup(help), NULL};
	ReleaseSRWLockExclusive(&params_lock);
	return room ? 0 : -FI_ENOMEM;
}

EXPORT int fi_param_get(struct fi_provider *provider, const char *name, void *value)
{
	char variable[128];
	int i = 0;
	if (!name || !value)
		return -FI_EINVAL;
	variable_of(variable, sizeof variable, provider, name);
	AcquireSRWLockShared(&params_lock);
	while (i < param_count && strcmp(params[i].name, variable) != 0)
		i++;
	bool defined = i < param_count;
	ReleaseSRWLockShared(&params_lock);
	const char *text = defined ? weft_getenv(variable) : NULL;
	if (!text)
		return defined ? -FI_ENODATA : -FI_ENOENT;
	if (params[i].type == FI_PARAM_STRING)
		*(const char **)value = text;
	else if (params[i].type == FI_PARAM_SIZE_T)
		*(size_t *)value = strtoull(text, NULL, 0);
	else if (params[i].type == FI_PARAM_INT)
		*(int *)value = (int)strtol(text, NULL, 0);
	else
		*(int *)value = !strcmp(text, "1") || !_stricmp(text, "true") || !_stricmp(text, "yes") || !_stricmp(text, "on");
	return 0;
}

// The list ends in a zero entry. Its strings are the library's, and stay.
EXPORT int fi_getparams(struct fi_param **list, int *count)
{
	init();
	AcquireSRWLockShared(&params_lock);
	*list = calloc((size_t)param_count + 1, sizeof **list);
	*count = *list ? param_count : 0;
	for (int i = 0; i < *count; i++) {
		(*list)[i] = params[i];
		(*list)[i].value = weft_getenv(params[i].name);
	}
	ReleaseSRWLockShared(&params_lock);
	return *list ? 0 : -FI_ENOMEM;
}

EXPORT void fi_freeparams(struct fi_param *list)
{
	free(list);
}

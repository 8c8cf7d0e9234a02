//go:build libfabric

// Copying an fi_info. Under a newer libfabric, its own fi_dupinfo would copy only what 1.17 had.
#include "provider.h"

void *weft_dup(const void *from, size_t n)
{
	void *to = from ? weft_alloc(n) : NULL;
	return to ? memcpy(to, from, n) : NULL;
}

char *weft_dup_text(const char *text)
{
	return text ? weft_dup(text, strlen(text) + 1) : NULL;
}

bool weft_set_address(void **addr, size_t *length, const void *to, size_t n)
{
	weft_free(*addr);
	*addr = weft_dup(to, n);
	*length = *addr ? n : 0;
	return *addr || !to;
}

// What has been added to fi_domain_attr since 1.17.
struct later_domain_attr {
	size_t max_ep_auth_key;
	uint32_t max_group_id;
	uint64_t max_cntr_value, max_err_cntr_value;
};

// The end of fi_domain_attr in 1.17.
#define OLD_DOMAIN_ATTR (offsetof(struct fi_domain_attr, tclass) + sizeof(size_t))

// weft_copy_info leaves out the description of a card. Version is the program's.
struct fi_info *weft_copy_info(const struct fi_info *info, uint32_t version)
{
	struct fi_info *to = fi_allocinfo();
	if (!to)
		return NULL;
	to->caps = info->caps;
	to->mode = info->mode;
	to->addr_format = info->addr_format;
	to->handle = info->handle;
	bool whole = weft_set_address(&to->src_addr, &to->src_addrlen, info->src_addr, info->src_addrlen) &&
		     weft_set_address(&to->dest_addr, &to->dest_addrlen, info->dest_addr, info->dest_addrlen);
	if (info->tx_attr)
		*to->tx_attr = *info->tx_attr;
	if (info->rx_attr)
		*to->rx_attr = *info->rx_attr;
	if (info->ep_attr) {
		*to->ep_attr = *info->ep_attr;
		to->ep_attr->auth_key = weft_dup(info->ep_attr->auth_key, info->ep_attr->auth_key_size);
	}
	if (info->domain_attr) {
		memcpy(to->domain_attr, info->domain_attr, OLD_DOMAIN_ATTR);
		to->domain_attr->auth_key = weft_dup(info->domain_attr->auth_key, info->domain_attr->auth_key_size);
		to->domain_attr->name = weft_dup_text(info->domain_attr->name);
		whole = whole && !to->domain_attr->name == !info->domain_attr->name;
	}
	if (info->fabric_attr) {
		*to->fabric_attr = *info->fabric_attr;
		to->fabric_attr->name = weft_dup_text(info->fabric_attr->name);
		to->fabric_attr->prov_name = weft_dup_text(info->fabric_attr->prov_name);
		whole = whole && !to->fabric_attr->name == !info->fabric_attr->name && !to->fabric_attr->prov_name == !info->fabric_attr->prov_name;
	}
	if (version >= FI_VERSION(2, 5) && fi_version() >= FI_VERSION(2, 5)) {
		struct later_domain_attr later = {.max_cntr_value = UINT64_MAX, .max_err_cntr_value = UINT64_MAX};
		memcpy((char *)to->domain_attr + OLD_DOMAIN_ATTR, &later, sizeof later);
	}
	if (!whole) {
		fi_freeinfo(to);
		return NULL;
	}
	return to;
}

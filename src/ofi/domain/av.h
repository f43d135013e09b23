/*
 * av.h: address vectors. Maps and tables alike number their addresses from 0.
 *
 * Threading: the entries never move and take no lock, so that sends can read them freely and
 *            processes can share them.
 */
#ifndef RDMUX_OFI_DOMAIN_AV_H
#define RDMUX_OFI_DOMAIN_AV_H

#include "ofi/base/name.h"

struct ofi_av_entry {
	_Atomic uint64_t key; /* ofi_name_key, stored after the name; 0 if there is none */
	struct ofi_name name;
	atomic_bool taken;
};

/* The entries are followed by as many fi_addr_t, which a shared vector offers as map_addr. */
struct ofi_av_memory {
	_Atomic uint64_t first_free; /* none before it is */
	_Atomic uint64_t end;        /* none from here on has been used */
	_Atomic uint64_t insertions;
	struct ofi_av_entry entries[];
};

struct ofi_av {
	struct fid_av fid;
	struct ofi_av_memory *memory;
	uint64_t capacity;
	uint64_t index_mask; /* the bits above it name a receive context */
	unsigned context_bits;
	uint64_t flags;
	atomic_uint users;
	struct ofi_domain *domain;
	struct ofi_eq *eq;
	struct ofi_av_share *share;
};

static inline struct ofi_av *ofi_av_of(struct fid *fid)
{
	return rdmux_container_of(fid, struct ofi_av, fid.fid);
}

int ofi_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **av_out,
		void *context);

/* The key of the name at @address, or 0 if there is none. */
static inline uint64_t ofi_av_key(const struct ofi_av *av, fi_addr_t address)
{
	uint64_t index = address & av->index_mask;

	if (index >= av->capacity)
		return 0;
	return atomic_load_explicit(&av->memory->entries[index].key, memory_order_acquire);
}

/* For an address that has a key. */
static inline const struct ofi_name *ofi_av_name(const struct ofi_av *av, fi_addr_t address)
{
	return &av->memory->entries[address & av->index_mask].name;
}

static inline unsigned ofi_av_context(const struct ofi_av *av, fi_addr_t address)
{
	return av->context_bits ? (unsigned)(address >> (64 - av->context_bits)) : 0;
}

/* What the last search for one key found. It starts as zeroes. */
struct ofi_av_hint {
	fi_addr_t address;
	uint64_t insertions;
};

RDMUX_APART fi_addr_t ofi_av_search(const struct ofi_av *av, uint64_t key,
				    struct ofi_av_hint *hint);

/* The address that has @key, or FI_ADDR_NOTAVAIL. Quick when repeated with the same @hint. */
static inline fi_addr_t ofi_av_find(const struct ofi_av *av, uint64_t key, struct ofi_av_hint *hint)
{
	return rdmux_likely(ofi_av_key(av, hint->address) == key) ? hint->address
								  : ofi_av_search(av, key, hint);
}

/*
 * With no lock held. Returns the descriptor of a named vector's memory, which stays the share's, or
 * -errno. *size is the size to make it with, and becomes the size that it has.
 */
int ofi_av_share_open(const char *name, bool may_create, size_t *size,
		      struct ofi_av_share **share_out);
void ofi_av_share_close(struct ofi_av_share *share);

#endif

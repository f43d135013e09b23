/*
 * region.h: memory that peers may reach, found by domain and key.
 *
 * Ownership: the front end owns the structure. It fills in the first part, zeroes the rest, and
 *            changes nothing while the region is published.
 * Threading: each call says whether it wants the engine lock or no lock at all.
 */
#ifndef RDMUX_MEM_REGION_H
#define RDMUX_MEM_REGION_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/uio.h>

#include "mem/memfd.h"
#include "mem/reach.h"
#include "mem/share.h"
#include "proto/qpc.h"
#include "util/compiler.h"
#include "util/hash_table.h"

struct rdmux_region {
	uint32_t domain;
	uint32_t rights;
	uint64_t key;
	uint64_t base; /* the address by which peers name the first byte */
	uint64_t length;
	uint8_t *start;
	bool sparse;  /* may hold unmapped addresses, which are refused and do not fault */
	bool watched; /* every access goes to the responder, and to the endpoint's accessed() */
	uint16_t sole_endpoint; /* optional, for a watched region: the only one that leads to it */
	/* Optional: a region that holds this one and outlives it, whose shared pages it uses. */
	const struct rdmux_region *parent;

	/* The engine's own. */
	struct rdmux_hash_entry hashed;
	struct rdmux_share *share;
	uint8_t *share_start;
	struct rdmux_memfd memfd; /* that its first bytes are in, at that offset */
	uint64_t memfd_offset, memfd_length;
	uint32_t entry;
	bool guarded;                            /* kept from the direct path */
	struct rdmux_registration *registration; /* under --check */
	const char *why_unshared;
	struct rdmux_status_region *shown;
};

/* A domain number that no other caller gets. Needs no lock. */
RDMUX_API uint32_t rdmux_domain_allocate(void);

/*
 * No lock. Shares the region's pages if --direct map asks for that, and publishes it.
 * Returns -EEXIST if its domain has that key already.
 */
RDMUX_API int rdmux_region_register(struct rdmux_region *region);

/* No lock. After this nothing more lands in the region or is read from it. */
RDMUX_API void rdmux_region_deregister(struct rdmux_region *region);

/*
 * The steps of the two calls above, for windows and short-lived regions.
 *
 * share    (no lock)     moves the whole pages in the region to the page file, or sets why_unshared
 * publish  (engine lock) is cheap, and makes no system call
 * withdraw (engine lock) ends access through the responder and stops new direct operations
 * in_use   (engine lock) says whether a direct operation is still under way
 * release  (no lock)     waits for direct operations under way, and gives the pages back; it can
 *                        be left out if nothing was shared and peers are known to have finished
 */
RDMUX_API int rdmux_region_share(struct rdmux_region *region, enum rdmux_share_policy policy);
RDMUX_API int rdmux_region_publish(struct rdmux_region *region);
RDMUX_API void rdmux_region_withdraw(struct rdmux_region *region);
RDMUX_API bool rdmux_region_in_use(const struct rdmux_region *region);
RDMUX_API void rdmux_region_release(struct rdmux_region *region);

/*
 * Engine lock. A local buffer may have lost its registration: requests and scatter lists under way
 * are put to their owner's verify() before they are next touched. Withdrawing a region implies it.
 */
RDMUX_API void rdmux_buffers_revoked(void);

/* The rest is for the engine, under its lock. */

/* How often that has happened. It may be read without the lock. */
extern _Atomic uint32_t rdmux_revocations;

struct rdmux_request_header;
struct rdmux_syndrome;

/* The region that allows @header, of at least one byte, or NULL with the reason. */
struct rdmux_region *rdmux_region_validate(uint32_t domain, uint64_t key,
					   const struct rdmux_request_header *header,
					   struct rdmux_syndrome *refusal);

/* Finds the bytes->iov_len bytes that peers know by @address, and says how we reach them. */
enum rdmux_reach rdmux_region_bytes(const struct rdmux_region *region, uint64_t address,
				    bool writing, struct rdmux_reached *reached,
				    struct iovec *bytes);

/* Where the direct path finds the byte at @address, or NULL if the region is kept from it. */
uint8_t *rdmux_region_direct_bytes(const struct rdmux_region *region, uint64_t address);

/* Takes a region off the direct path, without waiting, or puts it back. */
void rdmux_region_guard(struct rdmux_region *region, bool guarded);

/* The child of a fork loses the table, and gets a new one if it starts. */
void rdmux_regions_fill_table(void);

#endif

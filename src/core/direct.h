/*
 * direct.h: one-sided operations that the initiator carries out itself, within a host.
 *
 * Threading: any number of threads may carry out operations at once, each under its channel's
 *            lock. The other calls need the engine lock.
 */
#ifndef RDMUX_CORE_DIRECT_H
#define RDMUX_CORE_DIRECT_H

#include "core/channel.h"
#include "mem/hazard.h"
#include "mem/table.h"
#include "net/shm/shm.h"

#define RDMUX_HAZARD_SLOTS 8

enum {
	RDMUX_ATTACHED_TABLE,
	RDMUX_ATTACHED_PAGES
};

/* Only its holder writes to a hazard slot. The counts are here because the target reports them too.
 */
struct rdmux_hazard_slot {
	_Alignas(RDMUX_CACHE_LINE) _Atomic uint64_t mark;
	struct rdmux_direct_count {
		_Atomic uint64_t operations, written, read;
	} counts[RDMUX_FRONT_ENDS][RDMUX_PATH_CMA + 1];
};

/* The start of a peer's page file. Smaller views stay mapped, as a thread may be using one. */
struct rdmux_view {
	uint8_t *start;
	uint64_t length;
	struct rdmux_view *smaller;
};

/* For a peer on another host, all zero but cma_error. */
struct rdmux_direct {
	struct rdmux_table_view peer; /* zero if we are not to use the direct path */
	struct rdmux_hazard_slot *our_hazards, *their_hazards;
	struct rdmux_view *_Atomic view;
	struct rdmux_lock view_lock;
	int page_file;
	pid_t pid;
	atomic_bool cma;
	_Atomic uint32_t *cma_error; /* in the status page: why not */
	struct rdmux_shm_annexes annexes;
};

/*
 * The peer may use the direct path as soon as it has our hello, so a dialer must watch its hazard
 * slots from then on, and not only once it has read the answer.
 */
void rdmux_direct_watch(struct rdmux_direct *direct, uint8_t *their_annex);

/* Takes the extras' descriptors. What cannot be set up is left to the message path. */
void rdmux_direct_open(struct rdmux_direct *direct, const struct rdmux_shm_extras *extras,
		       uint64_t incarnation);
void rdmux_direct_close(struct rdmux_direct *direct);

/* Maps the page file up to @end. Returns its start, or NULL. Safe from any thread. */
RDMUX_COLD uint8_t *rdmux_direct_widen_view(struct rdmux_direct *direct, uint64_t end);

/* Has the peer a hazard slot in use whose mark, under @mask, is @value? */
bool rdmux_direct_in_use(const struct rdmux_direct *direct, uint64_t mask, uint64_t value);
RDMUX_API void rdmux_direct_add_counts(const struct rdmux_direct *direct,
				       struct rdmux_counters *counters);

/* Would some of the request go directly, were all that precedes it on the channel done? */
bool rdmux_direct_would_help(struct rdmux_direct *direct, const struct rdmux_channel *channel,
			     const struct rdmux_request *request);

/* Carries out all of the request, as packet @sequence, or none of it. */
bool rdmux_direct_whole(struct rdmux_channel *channel, const struct rdmux_request *request,
			uint32_t psn);
/* The same for a write of up to RDMUX_SHORT_COPY bytes, if the channel's rkey cache covers it. */
bool rdmux_direct_write_short(const struct rdmux_channel *channel,
			      const struct rdmux_request *request, uint64_t length, uint32_t psn);

/* Carries what it can of a request that also needs the responder, and notes that in it. */
void rdmux_direct_part(struct rdmux_direct *direct, const struct rdmux_channel *channel,
		       struct rdmux_request *request);

#endif

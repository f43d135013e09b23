/*
 * poll_set.h: the connections within a host that one poll looks at.
 *
 * Each CQ has a set, so threads with their own CQs share no lock and no written line. All else is
 * in the engine's set. A set polls its few busy sources itself; the peers of the others ring its
 * doorbell. So a poll costs the same however many are idle.
 *
 * Threading: serving needs the set's lock, which for the engine's set is the engine lock. All else
 *            needs the engine lock, and exclusively unless it is about the engine's set.
 */
#ifndef RDMUX_CORE_POLL_SET_H
#define RDMUX_CORE_POLL_SET_H

#include "net/shm/doorbell.h"
#include "util/list.h"

/* Few enough packets that a program gets to post more receives before it runs out. */
#define RDMUX_BATCH 64
/* From a source: it must be served again, by a thread that has the engine lock exclusively. */
#define RDMUX_ESCALATE (-1)

/* One end of a connection: its packets, or its acknowledgements. */
struct rdmux_source {
	/* Returns how much it did. Unless @thorough, it may put off what is costly to look for. */
	int (*serve)(struct rdmux_source *source, bool thorough);
	_Atomic uint32_t *doorbell; /* where the peer reads what to ring */

	/* The set's own. */
	struct rdmux_poll_set *set; /* or NULL */
	struct rdmux_list ready;
	bool polled;
	uint16_t bit;
	uint32_t last_busy;
	struct rdmux_source *next_with_bit;
};

struct rdmux_poll_set {
	_Alignas(2 * RDMUX_CACHE_LINE) struct rdmux_list ready; /* polled, or not yet drained */
	struct rdmux_list *cursor;
	uint32_t clock;    /* counts the serves that did something */
	atomic_uint polls; /* by the program; a lost update does no harm */
	bool asleep;
	uint16_t next_bit;
	struct rdmux_source **by_bit;

	_Alignas(2 * RDMUX_CACHE_LINE) atomic_bool busy; /* a source is ready */
	_Atomic uintptr_t poller; /* the thread that was the last to poll it */
	unsigned users;
};

extern struct rdmux_poll_set rdmux_poll_sets[RDMUX_POLL_SETS];
/* A bit for each set that has ever been used. Needs no lock. */
extern _Atomic uint32_t rdmux_sets_in_use;
/* NULL until the engine first starts. From then on it stays, and is blank while there is none. */
extern struct rdmux_doorbells *_Atomic rdmux_own_doorbells;
extern int rdmux_doorbells_file;

#define rdmux_for_each_set(index, sets)                                                            \
	for (uint32_t index##_left = (sets), index;                                                \
	     index##_left && (index = __builtin_ctz(index##_left), true);                          \
	     index##_left &= index##_left - 1)

int rdmux_doorbells_create(void);
void rdmux_doorbells_destroy(void);

static inline struct rdmux_doorbell *rdmux_own_doorbell(unsigned index)
{
	return &rdmux_load(&rdmux_own_doorbells)->of[index];
}

/* The index of the set that the fewest have taken. It is never 0, which is the engine's. */
RDMUX_API unsigned rdmux_poll_set_take(void);
/* Harmless for 0. */
RDMUX_API void rdmux_poll_set_put(unsigned index);

/* Its peer rings from now on, and may have sent something already. Returns -ENOMEM or 0. */
int rdmux_source_add(struct rdmux_source *source, unsigned index);
/* Harmless for one that is in no set. */
void rdmux_source_remove(struct rdmux_source *source);
/* Has it served, though its peer has not rung. */
void rdmux_source_wake(struct rdmux_source *source);

/* Needs no lock. */
static inline bool rdmux_poll_set_has_work(unsigned index)
{
	return rdmux_load(&rdmux_poll_sets[index].busy) ||
	       rdmux_doorbell_has_rung(rdmux_own_doorbell(index));
}

enum rdmux_served {
	RDMUX_SERVED_SOME = 1 << 0,
	RDMUX_SERVED_ESCALATE = 1 << 1,
};

/* One bounded round of the ready sources. Returns enum rdmux_served. */
unsigned rdmux_poll_set_serve(unsigned index, bool thorough);

/* These have a bit for each set. A round of each, which is true if it did anything. */
bool rdmux_poll_sets_serve(uint32_t sets);
/* Nobody will poll them, so their peers must ring and wake us; and the reverse. */
void rdmux_poll_sets_sleep(uint32_t sets);
void rdmux_poll_sets_rouse(uint32_t sets);
/* After sleep: a few rounds. False if there is more to do. */
bool rdmux_poll_sets_drain(uint32_t sets);

#endif

/*
 * counter.h: completion counters, and the operations that wait for one to reach a threshold.
 * Threading: counting is safe with any lock held. The list of triggers is under the engine lock.
 */
#ifndef RDMUX_OFI_QUEUES_COUNTER_H
#define RDMUX_OFI_QUEUES_COUNTER_H

#include "ofi/queues/wait.h"
#include "runtime/task.h"

struct ofi_trigger {
	struct rdmux_list node;
	uint64_t threshold;
	/* Under the engine lock alone, once the trigger is off the counter's list. */
	void (*fire)(struct ofi_trigger *trigger);
};

struct ofi_counter {
	struct fid_cntr fid;
	_Atomic uint64_t value, errors;
	_Atomic uint64_t seen;           /* their sum when the program last looked */
	_Atomic uint64_t next_threshold; /* no more than the first trigger's */
	struct ofi_waitable waitable;
	struct rdmux_list triggers; /* by threshold, and then in the order they came */
	struct rdmux_task task;
	struct ofi_domain *domain;
};

static inline struct ofi_counter *ofi_counter_of(struct fid *fid)
{
	return rdmux_container_of(fid, struct ofi_counter, fid.fid);
}

int ofi_counter_open(struct fid_domain *domain, struct fi_cntr_attr *attr,
		     struct fid_cntr **counter_out, void *context);

RDMUX_APART void ofi_counter_count(struct ofi_counter *counter, bool success);

/* Hold the engine lock. To cancel the trigger, take it off its list. */
void ofi_counter_add_trigger(struct ofi_counter *counter, struct ofi_trigger *trigger);

#endif

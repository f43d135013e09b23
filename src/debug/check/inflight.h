/*
 * loan.h: the buffers of a request, which the program has lent until it polls the completion.
 *
 * A loan keeps a digest of each part of its buffers. A part in which rdmux itself delivers
 * something is excused; any other must be the same at the end.
 *
 * Ownership: the front end keeps its loans on lists of its own, and ends each one.
 * Threading: hold the engine lock for every call.
 */
#ifndef RDMUX_DEBUG_CHECK_LOAN_H
#define RDMUX_DEBUG_CHECK_LOAN_H

#include <sys/uio.h>

#include "debug/check.h"
#include "util/list.h"

struct rdmux_loan_part {
	const uint8_t *start;
	size_t length;
	uint64_t digest;
	bool excused;
};

struct rdmux_loan {
	/* The front end's. */
	struct rdmux_list node;
	uint64_t id;         /* by which the program knows the request */
	uint32_t serial;     /* its place in its queue */
	uint64_t refused_at; /* when it first found no receive, or 0 */
	const char *what;    /* "send" */
	struct rdmux_call call;

	/* The engine's own. */
	struct rdmux_list member;
	bool fills;
	uintptr_t first, last; /* all parts lie between these */
	unsigned part_count;
	struct rdmux_loan_part parts[];
};

static inline struct rdmux_loan *rdmux_loan_of(struct rdmux_list *node)
{
	return rdmux_container_of(node, struct rdmux_loan, node);
}

/*
 * Starts a loan of buffers that are mapped, or returns NULL for lack of memory. A request that
 * @fills its buffers is not checked, and excuses the others that use them.
 */
RDMUX_API struct rdmux_loan *rdmux_loan_begin(const struct rdmux_call *call,
					      const struct iovec *iov, unsigned count, bool fills);

/* Ends it without a look at the buffers, takes it off the front end's list, and frees it. */
RDMUX_API void rdmux_loan_cancel(struct rdmux_loan *loan);
RDMUX_API void rdmux_loans_cancel(struct rdmux_list *loans);

/* Reports, and is false, if some of its memory has been unmapped. @id_name is "wr_id", say. */
RDMUX_API bool rdmux_loan_is_mapped(const struct rdmux_loan *loan, const char *id_name);

/* The program has polled the completion: reports any change, and then cancels the loan. */
RDMUX_API void rdmux_loan_end(struct rdmux_loan *loan, const char *id_name);

/* rdmux is writing to these buffers, or to @length bytes of them from @offset on. */
RDMUX_API void rdmux_loans_excuse(const struct iovec *iov, unsigned count);
RDMUX_API void rdmux_loans_excuse_slice(const struct iovec *iov, unsigned count, uint64_t offset,
					uint64_t length);

#endif

/*
 * check.h: --check for verbs. With it, contexts and CQs get the operations here in place of their
 * usual ones; without it, none of this runs.
 *
 * Threading: the engine lock covers all that the checks keep. Call with no lock, unless it says so.
 */
#ifndef RDMUX_VERBS_CHECK_CHECK_H
#define RDMUX_VERBS_CHECK_CHECK_H

#include <infiniband/verbs.h>
#include <sys/uio.h>

#include "debug/check.h"

struct rdmux_channel;
struct rdmux_cq;
struct rdmux_qp;
struct rdmux_wqe;

/* These do nothing unless checking is on. */
void rdmux_check_context(struct ibv_context *context);

void rdmux_check_cq(struct rdmux_cq *cq);
void rdmux_check_cq_gone(struct rdmux_cq *cq);

/* sends.c. Hold the locks of a post. In place of rdmux_send_submit, which it calls for each WQE. */
RDMUX_COLD void rdmux_check_submit(struct rdmux_qp *qp, struct rdmux_wqe *first, uint32_t count,
				   const char *name);
/* The program is about to learn of these completions. */
void rdmux_check_polled(const struct ibv_wc *wc, int count);

/* The channel operation of that name. */
void rdmux_check_repeating(struct rdmux_channel *channel, bool unready);

/*
 * memory.c. Hold the engine lock. Finds the buffers of a list that @user is about to touch, and is
 * false if it cannot. A stale key is reported, and is made invalid if using it would fault.
 */
bool rdmux_check_buffers(const struct ibv_sge *sges, unsigned count, uint32_t domain,
			 const char *user, const struct rdmux_call *call, struct iovec *iov);

/* Hold the engine lock. A message is about to land in these buffers of a receive. */
void rdmux_check_scatter(const struct ibv_sge *sges, unsigned count, uint32_t domain,
			 size_t grh_room);

/* Hold the engine lock. Requests that would touch the key's memory fail from now on. */
void rdmux_check_invalidate(uint32_t lkey);

#endif

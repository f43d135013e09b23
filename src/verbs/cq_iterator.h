/* cq_iterator.h: ibv_start_poll and the calls that go with it. */
#ifndef RDMUX_VERBS_CQ_ITERATOR_H
#define RDMUX_VERBS_CQ_ITERATOR_H

#include <infiniband/verbs.h>

void rdmux_cq_iterator_init(struct ibv_cq_ex *cq);

#endif

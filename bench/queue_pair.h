/* queue_pair.h: RC queue pairs within a host, for the benchmarks' own programs. */
#ifndef RDMUX_BENCH_QUEUE_PAIR_H
#define RDMUX_BENCH_QUEUE_PAIR_H

#include <infiniband/verbs.h>

/* On the first device. */
struct ibv_pd *open_domain(void);

/* With one CQ of its own, for both directions. */
struct ibv_qp *create_queue_pair(struct ibv_pd *domain);

void connect_queue_pair(struct ibv_qp *qp, uint32_t peer);

#endif

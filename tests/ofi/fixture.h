/* fixture.h: libfabric endpoints for tests, through the stock library and our provider. */
#ifndef RDMUX_TESTS_OFI_FIXTURE_H
#define RDMUX_TESTS_OFI_FIXTURE_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>
#include <netinet/in.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#define API FI_VERSION(1, 17)
#define PATIENCE_MS 60000
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define OK(call) assert_int_equal((call), 0)

/* Repeats a call while it says that its queue is full. */
#define POST(call)                                                                                 \
	do {                                                                                       \
		ssize_t result_;                                                                   \
		while ((result_ = (call)) == -FI_EAGAIN)                                           \
			;                                                                          \
		OK(result_);                                                                       \
	} while (0)

/* One endpoint, with a fabric and domain of its own. */
struct side {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_eq *eq;
	struct fid_cq *tx, *rx;
	struct fid_ep *ep;
	fi_addr_t peer;
};

struct pair {
	struct side a, b;
};

struct fi_info *hints_for(enum fi_ep_type type, uint64_t caps);
/* Frees @hints. */
struct fi_info *info_for(struct fi_info *hints);

/* The steps of opening a side: its domain and queues, which takes over @info; and the rest. */
void side_prepare(struct side *side, struct fi_info *info);
void side_add_endpoint(struct side *side, struct fi_info *info);
void side_open(struct side *side, enum fi_ep_type type, uint64_t caps);
void side_close(struct side *side);

struct sockaddr_in name_of(struct fid *fid);
fi_addr_t insert(struct side *side, struct sockaddr_in name);
void introduce(struct pair *pair);

/* cmocka's set-up and tear-down of a struct pair of FI_EP_RDM with every capability. */
int pair_open(void **state);
int pair_close(void **state);
#define PAIR_TEST(name) cmocka_unit_test_setup_teardown(name, pair_open, pair_close)

/* These wait for the next entry, which must be a success, or the given failure. */
struct fi_cq_tagged_entry completion(struct fid_cq *cq);
struct fi_cq_err_entry failure(struct fid_cq *cq, int error);
void assert_empty(struct fid_cq *cq);

/* Returns once @to has taken in all that @from has sent it. Its CQ for receives must be empty. */
void flush(struct side *from, struct side *to);

/* Allocated bytes that depend on @seed and on their position. */
uint8_t *pattern(size_t length, unsigned seed);

#endif

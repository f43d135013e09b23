#include "cost/stepper.h"
#include "ofi/fixture.h"

static struct pair *pair;

static void prepare(void)
{
	void *state;

	pair_open(&state);
	pair = state;
}

static void drain(struct fid_cq *cq)
{
	struct fi_cq_tagged_entry list[ROUND];

	for (ssize_t left = ROUND; left;) {
		ssize_t count = fi_cq_read(cq, list, left);

		if (count > 0)
			left -= count;
		else if (count != -FI_EAGAIN)
			abort();
	}
}

static void tagged_round(void)
{
	static uint64_t source, target;

	for (uint64_t tag = 0; tag < ROUND; tag++)
		if (fi_trecv(pair->b.ep, &target, 8, NULL, FI_ADDR_UNSPEC, tag, 0, NULL) ||
		    fi_tsend(pair->a.ep, &source, 8, NULL, pair->a.peer, tag, NULL))
			abort();
	drain(pair->b.rx);
	drain(pair->a.tx);
}

const struct workload tagged_send = { prepare, tagged_round };

/*
 * model.c: batches of random requests leave memory as a model that runs them one by one does.
 *
 * Their remote ranges overlap. Each has a local range of its own. Set TEST_SEED for other batches.
 */
#include <endian.h>
#include <string.h>

#include "verbs/fixture/fixture.h"

#define BATCHES 60
#define BATCH 24
#define LONGEST (96 * KIB)
#define REMOTE_LENGTH (160 * KIB)

static const enum ibv_wr_opcode opcodes[] = {
	IBV_WR_SEND,       IBV_WR_SEND_WITH_IMM,        IBV_WR_RDMA_WRITE,
	IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM,  IBV_WR_RDMA_READ,
	IBV_WR_RDMA_READ,  IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_CMP_AND_SWP,
};

struct world {
	struct pair pair;
	struct buffer local, remote;
	uint8_t local_model[BATCH * LONGEST], remote_model[REMOTE_LENGTH];
	size_t local_used;
	bool reading; /* a read may be under way */
};

static bool needs_receive(const struct work *work)
{
	return opcode_is_send(work->opcode) || opcode_has_immediate(work->opcode);
}

static void choose_buffers(struct world *world, struct work *work)
{
	size_t length =
		opcode_is_atomic(work->opcode) ? 8 : 1 + random_below(LONGEST >> random_below(14));
	size_t room = REMOTE_LENGTH - length;
	/* A third start at each end of the region. */
	size_t offset = random_below(3 * room);

	offset = offset < room ? 0 : RDMUX_MIN(offset - room, room);
	work->remote = buffer_slice(world->remote,
				    opcode_is_atomic(work->opcode) ? offset & ~7 : offset, length);
	for (int i = 0; length; i++) {
		bool last = opcode_is_atomic(work->opcode) || i == QP_SGES - 1 || random_below(2);
		size_t part = last ? length : 1 + random_below(length);

		work->local[i] = buffer_slice(world->local, world->local_used, part);
		world->local_used += part;
		length -= part;
	}
}

static struct work choose_work(struct world *world, uint64_t id)
{
	struct work work = {
		.id = id,
		.opcode = opcodes[random_below(RDMUX_COUNT(opcodes))],
		.unsignalled = id < BATCH - 1 && random_below(2),
		.immediate = random_below(UINT32_MAX),
		.compare_add = random_below(UINT64_MAX),
		.swap = random_below(UINT64_MAX),
	};
	bool read = work.opcode == IBV_WR_RDMA_READ;

	choose_buffers(world, &work);
	if (work.opcode == IBV_WR_ATOMIC_CMP_AND_SWP && random_below(2))
		memcpy(&work.compare_add,
		       world->remote_model + (work.remote.bytes - world->remote.bytes), 8);
	if (!read && !opcode_is_atomic(work.opcode) && work.remote.length <= QP_INLINE &&
	    random_below(2))
		work.flags |= IBV_SEND_INLINE;
	/* Without a fence, a change may overtake a read. */
	if (world->reading && !read)
		work.flags |= IBV_SEND_FENCE;
	world->reading = read;
	return work;
}

static void apply_to_model(struct world *world, const struct work *work)
{
	uint8_t *local = world->local_model + (work->local[0].bytes - world->local.bytes);
	uint8_t *remote = world->remote_model + (work->remote.bytes - world->remote.bytes);
	uint64_t word;

	if (work->opcode == IBV_WR_RDMA_READ || opcode_is_atomic(work->opcode))
		memcpy(local, remote, work->remote.length);
	else
		memcpy(remote, local, work->remote.length);
	if (!opcode_is_atomic(work->opcode))
		return;
	memcpy(&word, remote, sizeof(word));
	if (work->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		word += work->compare_add;
	else if (word == work->compare_add)
		word = work->swap;
	memcpy(remote, &word, sizeof(word));
}

static void post_receives(const struct world *world, const struct work batch[BATCH])
{
	for (int i = 0; i < BATCH; i++)
		if (needs_receive(&batch[i]))
			post_receive(&world->pair.b, i, batch[i].remote);
}

static void check_completions(const struct world *world, const struct work batch[BATCH])
{
	for (int i = 0; i < BATCH; i++)
		if (!batch[i].unsignalled)
			expect_send(&world->pair.a, i, IBV_WC_SUCCESS);
	for (int i = 0; i < BATCH; i++) {
		if (!needs_receive(&batch[i]))
			continue;

		struct ibv_wc wc = expect_receive(&world->pair.b, i, IBV_WC_SUCCESS);

		assert_int_equal(wc.byte_len, batch[i].remote.length);
		if (opcode_has_immediate(batch[i].opcode))
			assert_int_equal(be32toh(wc.imm_data), batch[i].immediate);
	}
	expect_no_completion(&world->pair.a);
	expect_no_completion(&world->pair.b);
}

static void run_batch(struct world *world, uint64_t pattern)
{
	struct work batch[BATCH];
	/* Late receives make requests be refused and repeated. */
	bool late = random_below(2);

	world->local_used = 0;
	for (int i = 0; i < BATCH; i++) {
		size_t start = world->local_used;

		batch[i] = choose_work(world, i);
		pattern_fill(world->local_model + start, world->local_used - start, pattern + i);
		buffer_store(buffer_slice(world->local, start, world->local_used - start),
			     world->local_model + start);
		apply_to_model(world, &batch[i]);
	}
	if (!late)
		post_receives(world, batch);
	for (int i = 0; i < BATCH; i++)
		post(&world->pair.a, batch[i]);
	if (late)
		post_receives(world, batch);
	check_completions(world, batch);
	expect_bytes(buffer_slice(world->local, 0, world->local_used), world->local_model);
	expect_bytes(world->remote, world->remote_model);
}

static void random_requests_agree_with_the_model(void **state)
{
	static struct world world;

	world.pair = pair_connect(IBV_QPT_RC);
	world.local = buffer_new_ragged(world.pair.a.node, sizeof(world.local_model));
	world.remote = buffer_new_ragged(world.pair.b.node, REMOTE_LENGTH);
	buffer_load(world.remote, world.remote_model);
	for (int batch = 0; batch < BATCHES; batch++)
		run_batch(&world, 1 + batch * BATCH);
}

int main(int argc, char **argv)
{
	const struct test tests[] = {
		TEST(random_requests_agree_with_the_model),
		TEST_IN_ONE_PROCESS(random_requests_agree_with_the_model),
	};

	return run_tests_apart(tests, argv);
}

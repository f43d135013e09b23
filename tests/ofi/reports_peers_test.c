/* What users report of the stock providers: peers that are slow, many, short-lived or killed. */
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "ofi/reports_child.h"

/* The next entry, whether it is a success or a failure. */
static struct fi_cq_err_entry outcome(struct fid_cq *cq)
{
	struct fi_cq_err_entry entry = { 0 };
	ssize_t count = fi_cq_sread(cq, &entry, 1, NULL, PATIENCE_MS);

	assert_int_equal(count == -FI_EAVAIL ? fi_cq_readerr(cq, &entry, 0) : count, 1);
	return entry;
}

static void ask_once(struct side *side)
{
	send_pattern(side, side->peer, LONG, 1);
	receive_pattern(side, side->peer, 8, 2);
}

static void serve_a_client(struct side *side, const struct sockaddr_in *name)
{
	struct child client = child_start(side, (struct role){ .name = name, .play = ask_once });

	receive_pattern(side, client.address, LONG, 1);
	send_pattern(side, client.address, 8, 2);
	child_finish(&client);
	OK(fi_av_remove(side->av, &client.address, 1, 0));
}

static void flood(struct side *side)
{
	static char bytes[8];

	ask_once(side);
	for (unsigned sent = 0;; sent++) {
		POST(fi_tinject(side->ep, bytes, sizeof(bytes), side->peer, 3));
		if (sent == 100)
			cue(parent_line);
	}
}

static void a_client_can_take_the_address_of_one_that_was_killed_while_sending(void **state)
{
	struct side *side = *state;
	struct child first = child_start(side, (struct role){ .play = flood });

	receive_pattern(side, first.address, LONG, 1);
	send_pattern(side, first.address, 8, 2);
	await_cue(first.line);
	child_kill(&first);
	serve_a_client(side, &first.name);
}

static void answer_and_sleep(struct side *side)
{
	receive_pattern(side, side->peer, 8, 1);
	sleep_forever(side);
}

static void sends_to_a_dead_peer_end_in_error_completions(void **state)
{
	struct side *side = *state;
	struct child child = child_start(side, (struct role){ .play = answer_and_sleep });
	uint8_t *bytes = pattern(LONG, 0);
	size_t posted = 0;
	ssize_t result;

	send_pattern(side, child.address, 8, 1);
	child_stop(&child);
	while (!(result = fi_send(side->ep, bytes, LONG, NULL, child.address, NULL)))
		posted++;
	assert_int_equal(result, -FI_EAGAIN);
	child_kill(&child);
	while (posted--)
		failure(side->tx, FI_ECONNRESET);
	/* The errors can be read before the connection has ended, and until then sends join it. */
	for (int tries = 0, error = 0; error != FI_ECONNREFUSED; tries++) {
		assert_true(tries < PATIENCE_MS);
		OK(fi_send(side->ep, bytes, LONG, NULL, child.address, NULL));
		error = outcome(side->tx).err;
		assert_int_not_equal(error, 0);
	}
	OK(fi_send(side->ep, bytes, 8, NULL, child.address, NULL));
	failure(side->tx, FI_ECONNREFUSED);
	assert_empty(side->tx);
	free(bytes);
}

/* Enough for both sides to poll, so that only the answers acknowledge. */
enum {
	QUESTIONS = 500
};

static void answer_each_and_sleep(struct side *side)
{
	for (int i = 0; i < QUESTIONS; i++) {
		receive_pattern(side, side->peer, 8, 1);
		send_pattern(side, side->peer, 8, 2);
	}
	sleep_forever(side);
}

static void a_send_that_was_answered_is_not_called_lost_when_the_peer_dies(void **state)
{
	struct side *side = *state;
	struct child child = child_start(side, (struct role){ .play = answer_each_and_sleep });
	int saved = dup(STDERR_FILENO), log = memfd_create("stderr", 0);
	char said[4096] = "";

	for (int i = 0; i < QUESTIONS; i++) {
		send_pattern(side, child.address, 8, 1);
		receive_pattern(side, child.address, 8, 2);
	}
	dup2(log, STDERR_FILENO);
	child_kill(&child);
	OK(fi_sendmsg(side->ep, &(struct fi_msg){ .addr = child.address }, FI_DELIVERY_COMPLETE));

	int error = outcome(side->tx).err;

	dup2(saved, STDERR_FILENO);
	assert_int_not_equal(error, 0);
	assert_true(pread(log, said, sizeof(said) - 1, 0) > 0);
	assert_null(strstr(said, "given back"));
	close(saved);
	close(log);
}

static void receive_after_a_cue(struct side *side)
{
	await_cue(parent_line);
	receive_pattern(side, side->peer, 8, 1);
}

static void the_first_send_needs_no_poll_from_its_peer(void **state)
{
	struct side *side = *state;
	struct child child = child_start(side, (struct role){ .play = receive_after_a_cue });
	uint8_t *bytes = pattern(8, 1);

	child_stop(&child);
	OK(fi_tsend(side->ep, bytes, 8, NULL, child.address, 1, NULL));
	OK(kill(child.pid, SIGCONT));
	completion(side->tx);
	cue(child.line);
	child_finish(&child);
	free(bytes);
}

enum {
	IGNORED = 200,
	IGNORED_LENGTH = 8 << 20
};

/* Together they are far more than the receiver would keep. */
static void send_what_nobody_expects(struct side *side)
{
	uint8_t *bytes = pattern(IGNORED_LENGTH, 3);

	for (int i = 0; i < IGNORED; i++)
		OK(fi_tsend(side->ep, bytes, IGNORED_LENGTH, NULL, side->peer, 3, NULL));
	ask_once(side);
	sleep_forever(side);
}

static void long_unexpected_messages_hold_up_no_later_one(void **state)
{
	struct side *side = *state;
	struct child child = child_start(side, (struct role){ .play = send_what_nobody_expects });

	assert_true((size_t)IGNORED * IGNORED_LENGTH > side->info->rx_attr->total_buffered_recv);
	receive_pattern(side, child.address, LONG, 1);
	receive_pattern(side, child.address, IGNORED_LENGTH, 3);
	child_kill(&child);
}

struct footprint {
	size_t descriptors, shared_mappings, heap;
};

static struct footprint footprint(void)
{
	struct footprint now = { entries_in("/proc/self/fd"), 0, mallinfo2().uordblks };
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[512];

	while (fgets(line, sizeof(line), maps))
		now.shared_mappings += strstr(line, "memfd:") != NULL;
	OK(fclose(maps));
	return now;
}

static void a_server_keeps_nothing_of_clients_that_have_gone(void **state)
{
	/* The allocator's caches count as in use. A peer's state alone is over a kilobyte. */
	enum {
		WARM_UP = 10,
		CLIENTS = 40,
		HEAP_SLACK = CLIENTS * 256
	};
	struct footprint before, after;

	for (int i = 0; i < WARM_UP; i++)
		serve_a_client(*state, NULL);
	before = footprint();
	for (int i = 0; i < CLIENTS; i++)
		serve_a_client(*state, NULL);
	for (int waited = 0; waited < PATIENCE_MS; waited++, usleep(1000)) {
		after = footprint();
		if (after.descriptors <= before.descriptors &&
		    after.shared_mappings <= before.shared_mappings &&
		    after.heap <= before.heap + HEAP_SLACK)
			return;
	}
	fail_msg("descriptors %zu to %zu, shared mappings %zu to %zu, heap %zu to %zu",
		 before.descriptors, after.descriptors, before.shared_mappings,
		 after.shared_mappings, before.heap, after.heap);
}

static void read_and_write_forever(struct side *side)
{
	uint8_t *bytes = pattern(LONG, 0);

	expose(side, pattern(LONG, 0), LONG);
	for (bool first = true;; first = false) {
		OK(fi_write(side->ep, bytes, LONG, NULL, side->peer, 0, KEY, NULL));
		OK(fi_read(side->ep, bytes, LONG, NULL, side->peer, 0, KEY, NULL));
		completion(side->tx);
		completion(side->tx);
		if (first)
			cue(parent_line);
	}
}

static void a_client_killed_during_rma_fails_only_its_own_operations(void **state)
{
	enum {
		PENDING = 40,
		UNMATCHED = PENDING / 2
	};
	struct side *side = *state;
	uint8_t *target = pattern(LONG, 0), *bytes = pattern(LONG, 0), *back = malloc(LONG);
	struct fid_mr *mr = expose(side, target, LONG);
	struct child child = child_start(side, (struct role){ .play = read_and_write_forever });
	int errors[PENDING];

	await_cue(child.line);
	/* The fence behind a send that is never received keeps the second half from completing. */
	for (int i = 0; i < PENDING; i++) {
		struct fi_msg_rma access = {
			.msg_iov = &(struct iovec){ i % 2 ? back : bytes, LONG },
			.iov_count = 1,
			.addr = child.address,
			.rma_iov = &(struct fi_rma_iov){ 0, LONG, KEY },
			.rma_iov_count = 1,
			.context = &errors[i],
		};

		errors[i] = -1;
		if (i == UNMATCHED)
			OK(fi_send(side->ep, bytes, LONG, NULL, child.address, &errors[i]));
		else
			OK((i % 2 ? fi_readmsg : fi_writemsg)(side->ep, &access,
							      i > UNMATCHED ? FI_FENCE : 0));
	}
	child_kill(&child);
	for (int i = 0; i < PENDING; i++) {
		struct fi_cq_err_entry entry = outcome(side->tx);
		int *error = entry.op_context;

		assert_int_equal(*error, -1);
		*error = entry.err;
		assert_true(*error || error < &errors[UNMATCHED]);
	}
	serve_a_client(side, NULL);
	assert_empty(side->tx);
	OK(fi_close(&mr->fid));
	free(target);
	free(bytes);
	free(back);
}

static void greet_and_wait(struct side *side)
{
	send_pattern(side, side->peer, 8, 1);
	await_cue(parent_line);
	receive_pattern(side, side->peer, 8, 2);
}

static void a_process_can_have_more_than_256_peers_at_once(void **state)
{
	struct side *side = *state;
	struct child children[288];

	for (size_t i = 0; i < COUNT(children); i++)
		children[i] = child_start(side, (struct role){ .play = greet_and_wait });
	for (size_t i = 0; i < COUNT(children); i++)
		receive_pattern(side, children[i].address, 8, 1);
	for (size_t i = 0; i < COUNT(children); i++)
		send_pattern(side, children[i].address, 8, 2);
	for (size_t i = 0; i < COUNT(children); i++)
		cue(children[i].line);
	for (size_t i = 0; i < COUNT(children); i++)
		child_finish(&children[i]);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		/* First, while this process is small and cheap to fork. */
		SERVER_TEST(a_process_can_have_more_than_256_peers_at_once),
		SERVER_TEST(a_client_can_take_the_address_of_one_that_was_killed_while_sending),
		SERVER_TEST(sends_to_a_dead_peer_end_in_error_completions),
		SERVER_TEST(a_send_that_was_answered_is_not_called_lost_when_the_peer_dies),
		SERVER_TEST(the_first_send_needs_no_poll_from_its_peer),
		SERVER_TEST(long_unexpected_messages_hold_up_no_later_one),
		SERVER_TEST(a_server_keeps_nothing_of_clients_that_have_gone),
		SERVER_TEST(a_client_killed_during_rma_fails_only_its_own_operations),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

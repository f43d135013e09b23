/* What has completed, arrives. */
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "ofi/reports_child.h"

#define SIZE 16384
#define MOST 400
#define ENDPOINTS 1500
#define DESCRIPTORS 4096

static struct sockaddr_in receivers_name;

static void receive_as_many_as_told(struct side *side)
{
	unsigned count;

	receive_pattern(side, FI_ADDR_UNSPEC, SIZE, 0);
	cue(parent_line);
	assert_int_equal(read(parent_line, &count, sizeof(count)), sizeof(count));
	for (unsigned number = 1; number <= count; number++)
		receive_pattern(side, FI_ADDR_UNSPEC, SIZE, number);
}

/* Reports how many have completed, once no more do. */
static void send_until_stuck(struct side *side)
{
	fi_addr_t receiver = insert(side, receivers_name);
	struct fi_cq_tagged_entry entry;
	unsigned count = 0;

	send_pattern(side, receiver, SIZE, 0);
	cue(parent_line);
	await_cue(parent_line);
	for (; count < MOST; count++) {
		OK(fi_tsend(side->ep, pattern(SIZE, count + 1), SIZE, NULL, receiver, count + 1,
			    NULL));
		if (fi_cq_sread(side->tx, &entry, 1, NULL, 200) != 1)
			break;
	}
	assert_int_equal(write(parent_line, &count, sizeof(count)), sizeof(count));
	sleep_forever(side);
}

static void completed_sends_outlive_their_sender_while_the_receiver_is_stopped(void **state)
{
	struct child receiver =
		child_start(*state, (struct role){ .play = receive_as_many_as_told });
	unsigned count;

	receivers_name = receiver.name;

	struct child sender = child_start(*state, (struct role){ .play = send_until_stuck });

	await_cue(sender.line);
	await_cue(receiver.line);
	child_stop(&receiver);
	cue(sender.line);
	assert_int_equal(read(sender.line, &count, sizeof(count)), sizeof(count));
	child_kill(&sender);
	assert_int_equal(write(receiver.line, &count, sizeof(count)), sizeof(count));
	OK(kill(receiver.pid, SIGCONT));
	child_finish(&receiver);
}

static void limit_descriptors(rlim_t count)
{
	struct rlimit limit;

	OK(getrlimit(RLIMIT_NOFILE, &limit));
	limit.rlim_cur = count;
	OK(setrlimit(RLIMIT_NOFILE, &limit));
}

static void open_many_endpoints(struct side *side)
{
	static char bytes[ENDPOINTS];

	limit_descriptors(DESCRIPTORS);
	for (unsigned i = 0; i < ENDPOINTS; i++) {
		side_add_endpoint(side, side->info);
		OK(fi_enable(side->ep));
		OK(fi_recv(side->ep, &bytes[i], 1, NULL, FI_ADDR_UNSPEC, NULL));

		struct sockaddr_in name = name_of(&side->ep->fid);

		assert_int_equal(write(parent_line, &name, sizeof(name)), sizeof(name));
	}
	for (unsigned i = 0; i < ENDPOINTS; i++)
		completion(side->rx);
	cue(parent_line);
	sleep_forever(side);
}

static void first_sends_to_many_endpoints_need_few_descriptors(void **state)
{
	static fi_addr_t addresses[ENDPOINTS];
	struct side *side = *state;
	struct child child = child_start(side, (struct role){ .play = open_many_endpoints });
	struct sockaddr_in name;

	limit_descriptors(256);
	for (unsigned i = 0; i < ENDPOINTS; i++) {
		assert_int_equal(read(child.line, &name, sizeof(name)), sizeof(name));
		addresses[i] = insert(side, name);
	}
	child_stop(&child);
	for (unsigned i = 0; i < ENDPOINTS; i++)
		OK(fi_send(side->ep, "x", 1, NULL, addresses[i], NULL));
	OK(kill(child.pid, SIGCONT));
	for (unsigned i = 0; i < ENDPOINTS; i++)
		completion(side->tx);
	await_cue(child.line);
	child_kill(&child);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SERVER_TEST(completed_sends_outlive_their_sender_while_the_receiver_is_stopped),
		SERVER_TEST(first_sends_to_many_endpoints_need_few_descriptors),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

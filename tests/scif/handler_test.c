/*
 * Calls from a signal handler that comes at one instruction of another call after another. The
 * processor's trap flag counts them, and a timer brings the signal if the call falls asleep first.
 *
 * A run tries a quarter of the places. HANDLER_SEED chooses another, and with 0 it tries all.
 */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>

#include "scif/fixture.h"

#define TRAP_FLAG 0x100
#define ONE_PLACE_IN 4
#define SHORT 150
#define RING 4095
#define LONG (4 * RING)

static struct {
	volatile long steps_left;
	void (*volatile action)(void);
	volatile bool was_late; /* the call had returned or was asleep */
} trap;

static struct pair pair, other;
static uint8_t first[LONG], second[LONG], got[2 * LONG];
static volatile int handled;
static unsigned seed;

static void act(void)
{
	void (*action)(void) = trap.action;
	int saved_errno = errno;

	trap.action = NULL;
	if (action)
		action();
	errno = saved_errno;
}

static void on_signal(int number, siginfo_t *info, void *context)
{
	greg_t *flags = &((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL];

	if (number == SIGTRAP && trap.action && trap.steps_left-- > 0) {
		*flags |= TRAP_FLAG;
		return;
	}
	*flags &= ~TRAP_FLAG;
	trap.was_late |= number == SIGALRM && trap.action;
	act();
}

static void interrupt_with(void (*action)(void))
{
	trap.action = action;
	setitimer(ITIMER_REAL, &(struct itimerval){ .it_value.tv_usec = 500000 }, NULL);
	raise(SIGTRAP);
}

static void call_has_returned(void)
{
	int saved_errno = errno;

	if (trap.action) {
		trap.was_late = true;
		raise(SIGALRM);
	}
	setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL);
	errno = saved_errno;
}

/* So that, once it is closed, no file that the progress thread opens takes its number. */
static scif_epd_t renumbered(scif_epd_t epd)
{
	scif_epd_t copy = fcntl(epd, F_DUPFD, 100);

	require(!scif_send(copy, NULL, 0, 0) && !scif_close(epd));
	return copy;
}

/* A step takes microseconds, so beyond the first ones the signal comes at ever fewer of them. */
static const struct scene {
	void (*run)(void);
	long every_step_up_to;
} * scene;

static long next_step(long step)
{
	long places = seed ? 1 + random() % (2 * ONE_PLACE_IN - 1) : 1;

	while (places--)
		step += step < scene->every_step_up_to ? 1 : 1 + step / 12;
	return step;
}

static void play_at_each_step(scif_epd_t unused)
{
	struct sigaction action = { .sa_sigaction = on_signal,
				    .sa_flags = SA_SIGINFO | SA_RESTART };

	sigfillset(&action.sa_mask);
	require(!sigaction(SIGTRAP, &action, NULL) && !sigaction(SIGALRM, &action, NULL));
	fill(first, LONG, 1);
	fill(second, LONG, 2);
	srandom(seed);
	for (long step = 0; !trap.was_late; step = next_step(step)) {
		trap.steps_left = step;
		pair = pair_new();
		pair.a = renumbered(pair.a);
		scene->run();
		scif_close(pair.a);
		scif_close(pair.b);
	}
}

static void play(void **state)
{
	scene = *state;
	expect_success(child_new(play_at_each_step, -1));
}

static bool shows(scif_epd_t epd, short event, int milliseconds)
{
	return poll(&(struct pollfd){ .fd = epd, .events = event }, 1, milliseconds) == 1;
}

static void send_all(scif_epd_t epd, uint8_t *bytes, int length)
{
	require(scif_send(epd, bytes, length, SCIF_SEND_BLOCK) == length);
}

static void receive_all(scif_epd_t epd, uint8_t *bytes, int length)
{
	require(scif_recv(epd, bytes, length, SCIF_RECV_BLOCK) == length);
}

static bool has_both_in_turn(const uint8_t *bytes, int of_first, int of_second)
{
	return (!memcmp(bytes, first, of_first) && !memcmp(bytes + of_first, second, of_second)) ||
	       (!memcmp(bytes, second, of_second) && !memcmp(bytes + of_second, first, of_first));
}

static void send_second(void)
{
	send_all(pair.a, second, SHORT);
	require(shows(pair.b, POLLIN, PATIENCE_MS));
}

static void send_twice(int flags)
{
	interrupt_with(send_second);
	require(scif_send(pair.a, first, SHORT, flags) == SHORT);
	call_has_returned();
	receive_all(pair.b, got, 2 * SHORT - 1);
	require(shows(pair.b, POLLIN, PATIENCE_MS));
	receive_all(pair.b, got + 2 * SHORT - 1, 1);
	require(has_both_in_turn(got, SHORT, SHORT) && !shows(pair.b, POLLIN, 0));
}

/* The first call after an endpoint is made takes a longer way. */
static void warm_up(void)
{
	send_word(pair.a, 1);
	receive_word(pair.b);
}

static void a_send_within_a_send_leaves_both_whole(void)
{
	warm_up();
	send_twice(SCIF_SEND_BLOCK);
}

static void a_send_within_one_that_does_not_block_leaves_both_whole(void)
{
	warm_up();
	send_twice(0);
}

static void *receive_both(void *length)
{
	receive_all(pair.b, got, *(int *)length);
	return NULL;
}

static void send_long(void)
{
	send_all(pair.a, second, LONG);
}

static void send_to_a_thread(int length)
{
	int total = length + LONG;
	pthread_t thread;
	sigset_t all, before;

	warm_up();
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	require(!pthread_create(&thread, NULL, receive_both, &total));
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	interrupt_with(send_long);
	send_all(pair.a, first, length);
	call_has_returned();
	pthread_join(thread, NULL);
	require(has_both_in_turn(got, length, LONG) && !shows(pair.b, POLLIN, 0));
}

static void a_handler_may_send_several_times_round_the_ring(void)
{
	send_to_a_thread(SHORT);
}

static void a_send_that_needs_several_turns_stays_whole(void)
{
	send_to_a_thread(LONG);
}

static void receive_into_got(void)
{
	receive_all(pair.b, got, SHORT);
}

static void receive_twice(int flags)
{
	warm_up();
	send_all(pair.a, first, SHORT);
	send_all(pair.a, second, SHORT);
	while (variant_is("tcp") && recv(pair.b, got, LONG, MSG_PEEK) < 2 * SHORT)
		;
	interrupt_with(receive_into_got);
	require(scif_recv(pair.b, got + SHORT, SHORT, flags) == SHORT);
	call_has_returned();
	require(has_both_in_turn(got, SHORT, SHORT) && !shows(pair.b, POLLIN, 0));
}

static void a_receive_within_a_receive_gets_a_message_of_its_own(void)
{
	receive_twice(SCIF_RECV_BLOCK);
}

static void a_receive_within_one_that_does_not_block_gets_a_message_of_its_own(void)
{
	receive_twice(0);
}

static void take_what_has_come(void)
{
	handled = scif_recv(pair.b, got, LONG, 0);
	require(handled >= 0);
}

static void a_handler_may_empty_the_ring_that_a_send_is_filling(void)
{
	warm_up();
	send_all(pair.a, first, RING - 1);
	interrupt_with(take_what_has_come);
	send_all(pair.a, first + RING - 1, 1);
	call_has_returned();
	receive_all(pair.b, got + handled, RING - handled);
	require(!memcmp(got, first, RING) && !shows(pair.b, POLLIN, 0) &&
		shows(pair.a, POLLOUT, 0));
}

static void send_if_there_is_room(void)
{
	handled = scif_send(pair.a, second, 1, 0);
	require(handled >= 0);
}

static void a_handler_may_fill_the_ring_that_a_receive_is_emptying(void)
{
	warm_up();
	send_all(pair.a, first, RING);
	interrupt_with(send_if_there_is_room);
	receive_all(pair.b, got, 1);
	call_has_returned();
	require(variant_is("tcp") || shows(pair.a, POLLOUT, 0) == !handled);
	receive_all(pair.b, got + 1, RING - 1 + handled);
	require(!memcmp(got, first, RING) && !shows(pair.b, POLLIN, 0) &&
		shows(pair.a, POLLOUT, 0));
}

/* The peer sees it before the handler returns. */
static void close_a(void)
{
	require(!scif_close(pair.a) && shows(pair.b, POLLRDHUP, PATIENCE_MS));
	require(scif_send(pair.a, first, 1, 0) == -1 && errno == EBADF);
	require(scif_close(pair.a) == -1 && errno == EBADF);
}

static void require_closed(scif_epd_t *epd)
{
	require(fcntl(*epd, F_GETFD) == -1);
	*epd = -1;
}

static void a_send_that_is_closed_delivers_all_or_nothing(void)
{
	warm_up();
	interrupt_with(close_a);

	int sent = scif_send(pair.a, first, SHORT, SCIF_SEND_BLOCK);

	call_has_returned();
	require(sent == SHORT || (sent == -1 && errno == EBADF));
	require(scif_recv(pair.b, got, LONG, SCIF_RECV_BLOCK) == sent);
	require(sent < 0 || !memcmp(got, first, SHORT));
	require_closed(&pair.a);
}

static void a_receive_that_is_closed_ends(void)
{
	interrupt_with(close_a);
	require(scif_recv(pair.a, got, 1, SCIF_RECV_BLOCK) == -1 && errno == EBADF);
	call_has_returned();
	require_closed(&pair.a);
}

static void a_poll_that_is_closed_ends(void)
{
	struct scif_pollepd entry = { .epd = pair.a, .events = SCIF_POLLIN };

	interrupt_with(close_a);
	require(scif_poll(&entry, 1, -1) == 1 ? entry.revents == SCIF_POLLNVAL : errno == EINTR);
	call_has_returned();
	require_closed(&pair.a);
}

static void a_copy_that_is_closed_ends(void)
{
	static uint8_t *page;

	page = page ? page : pages_new(1);
	require(!scif_register(pair.b, page, PAGE, 0, READ_WRITE, SCIF_MAP_FIXED));
	require(!scif_vwriteto(pair.a, first, SHORT, 0, 0));
	interrupt_with(close_a);
	require(scif_vwriteto(pair.a, second, SHORT, 0, 0) ? errno == EBADF
							   : !memcmp(page, second, SHORT));
	call_has_returned();
	require_closed(&pair.a);
}

static void close_other(void)
{
	handled = scif_close(other.a);
}

static void one_of_two_closes_succeeds(void)
{
	other.a = pair.a;
	interrupt_with(close_other);

	int result = scif_close(pair.a);

	call_has_returned();
	require(result + handled == -1 && shows(pair.b, POLLRDHUP, PATIENCE_MS));
	require_closed(&pair.a);
}

static void an_accept_that_is_closed_ends(void)
{
	struct scif_portID address;

	other.a = renumbered(listener_new(1, &address));
	interrupt_with(close_other);
	require(scif_accept(other.a, &address, &other.b, SCIF_ACCEPT_SYNC) == -1);
	call_has_returned();
	require(!handled);
	require_closed(&other.a);
}

static void a_connect_that_is_closed_ends(void)
{
	struct scif_portID address;

	other = (struct pair){ renumbered(scif_open()), listener_new(1, &address) };
	interrupt_with(close_other);
	require(scif_connect(other.a, &address) == -1 && errno == EBADF);
	call_has_returned();
	require(!handled && !scif_close(other.b));
	require_closed(&other.a);
}

/* Through a copy of the descriptor that no call has seen. */
static void say_goodbye(void)
{
	scif_epd_t copy = dup(pair.a);

	require(receive_word(pair.a) == 7);
	send_word(copy, 8);
	require(!scif_close(copy));
	close_a();
}

static void a_handler_may_use_another_endpoint_while_one_is_made_and_closed(void)
{
	send_word(pair.b, 7);
	interrupt_with(say_goodbye);
	other.a = scif_open();
	require(scif_bind(other.a, 0) > 0 && !scif_close(other.a));
	call_has_returned();
	require(receive_word(pair.b) == 8);
	require_closed(&pair.a);
}

static void bytes_that_wait_outlast_a_close_in_a_handler(void)
{
	long total = 0;

	send_word(pair.b, 7);
	require(shows(pair.a, POLLIN, PATIENCE_MS));
	for (int sent; (sent = scif_send(pair.a, first, LONG, 0)); total += sent)
		require(sent > 0);
	other.a = pair.a;
	interrupt_with(close_other);
	scif_recv(pair.b, got, 0, 0);
	call_has_returned();
	require_closed(&pair.a);
	for (int count; (count = scif_recv(pair.b, got, LONG, SCIF_RECV_BLOCK)) > 0;)
		total -= count;
	require(!total);
}

#define SCENE(f, steps) ((struct CMUnitTest){ #f, play, NULL, NULL, &(struct scene){ f, steps } })

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		SCENE(a_send_within_a_send_leaves_both_whole, 700),
		SCENE(a_send_within_one_that_does_not_block_leaves_both_whole, 0),
		SCENE(a_handler_may_send_several_times_round_the_ring, 700),
		SCENE(a_send_that_needs_several_turns_stays_whole, 0),
		SCENE(a_receive_within_a_receive_gets_a_message_of_its_own, 700),
		SCENE(a_receive_within_one_that_does_not_block_gets_a_message_of_its_own, 0),
		SCENE(a_handler_may_empty_the_ring_that_a_send_is_filling, 700),
		SCENE(a_handler_may_fill_the_ring_that_a_receive_is_emptying, 700),
		SCENE(a_send_that_is_closed_delivers_all_or_nothing, 700),
		SCENE(a_receive_that_is_closed_ends, 0),
		SCENE(a_poll_that_is_closed_ends, 0),
		SCENE(a_copy_that_is_closed_ends, 0),
		SCENE(one_of_two_closes_succeeds, 0),
		SCENE(an_accept_that_is_closed_ends, 0),
		SCENE(a_connect_that_is_closed_ends, 0),
		SCENE(a_handler_may_use_another_endpoint_while_one_is_made_and_closed, 0),
		SCENE(bytes_that_wait_outlast_a_close_in_a_handler, 0),
	};
	const char *chosen = getenv("HANDLER_SEED");

	seed = chosen ? strtoul(chosen, NULL, 10) : 1;
	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}

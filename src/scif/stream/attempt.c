#include "scif/stream/attempt.h"

#include "net/tcp/socket.h"
#include "scif/stream/nesting.h"

static RDMUX_PER_THREAD struct rdmux_attempt *current;

void rdmux_attempt_begin(struct rdmux_attempt *attempt, _Atomic uint64_t *count)
{
	*attempt = (struct rdmux_attempt){
		.request.msg_hdr = { .msg_iov = &attempt->bytes, .msg_iovlen = 1 },
		.count = count,
	};
	rdmux_handler_fence();
	current = attempt;
	rdmux_handler_fence();
	attempt->before = *count;
}

void rdmux_attempt_take_over(void)
{
	struct rdmux_attempt *attempt = current;

	if (!attempt)
		return;

	uint64_t before = attempt->before;

	attempt->request.msg_hdr.msg_iovlen = 0;
	if (attempt->request.msg_len)
		atomic_compare_exchange_strong(attempt->count, &before,
					       before + attempt->request.msg_len);
	rdmux_handler_fence();
	current = NULL;
}

int rdmux_attempt_finish(struct rdmux_attempt *attempt, long call, int fd, const uint8_t *bytes,
			 size_t length)
{
	long result = 0;

	attempt->bytes = (struct iovec){ (void *)bytes, length };
	rdmux_valgrind_look_away();
	if (length)
		result = rdmux_system_result(
			syscall(call, fd, &attempt->request, 1, MSG_DONTWAIT | MSG_NOSIGNAL, NULL));
	rdmux_valgrind_look_again();
	if (result > 0)
		result = attempt->request.msg_len || !attempt->request.msg_hdr.msg_iovlen
				 ? 0
				 : -ECONNRESET;
	rdmux_attempt_take_over();
	return result == -EPIPE ? -ECONNRESET : (int)result;
}

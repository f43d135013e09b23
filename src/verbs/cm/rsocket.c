/* rsocket.c: there are no rsockets. The call that would make one says so; the rest are stubs. */
#include <rdma/rsocket.h>

#include "verbs/base/result.h"

RDMUX_API int rsocket(int domain, int type, int protocol)
{
	return rdmux_cm_refusal(
		EOPNOTSUPP, "rsocket: rsockets are not supported; use rdma_cm, or plain sockets");
}

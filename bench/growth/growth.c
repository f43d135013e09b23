#include "growth/growth.h"

#include <sys/resource.h>

#include "require.h"

void growth_allow_descriptors(void)
{
	struct rlimit limit;

	REQUIRE(!getrlimit(RLIMIT_NOFILE, &limit));
	limit.rlim_cur = limit.rlim_max;
	REQUIRE(!setrlimit(RLIMIT_NOFILE, &limit));
}

const struct bare_measurement bare_measurements[] = {
	{ "register", growth_register },
	{ "register-among-descriptors", growth_register_among_descriptors },
	{ "deregister-freed", growth_deregister_freed },
	{ "destroy-qps", growth_destroy_qps },
	{ "locked-memory", growth_locked_memory },
	{ "stall", growth_stall },
	{ "cancel", growth_cancel },
	{ "connect-and-close", growth_connect_and_close },
	{ "close-mapped", growth_close_mapped },
	{ "scif-stream", growth_scif_stream },
	{ "socket-stream", growth_socket_stream },
	{ NULL, NULL },
};

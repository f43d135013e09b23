pkg_check_modules(LIBFABRIC REQUIRED IMPORTED_TARGET libfabric)

# libfabric loads the files in FI_PROVIDER_PATH whose names end in fi.so.
rdmux_add_library(rdmux_ofi FILE librdmux-fi.so VERSION_SCRIPT librdmux-fi.map
	LIBRARIES rdmux_engine PkgConfig::LIBFABRIC
	SOURCES
	check.c
	data/arrival.c
	data/atomic.c
	data/match.c
	data/messages.c
	data/operation.c
	data/receive.c
	data/rma.c
	data/transfer.c
	data/transmit.c
	data/trigger.c
	domain/av.c
	domain/av_share.c
	domain/mr.c
	endpoint/connection.c
	endpoint/control.c
	endpoint/datagram.c
	endpoint/drain.c
	endpoint/endpoint.c
	endpoint/passive.c
	endpoint/peer.c
	endpoint/status.c
	info.c
	name.c
	object.c
	pool.c
	provider.c
	queues/counter.c
	queues/cq.c
	queues/eq.c
	queues/poll.c
	queues/wait.c
)
target_compile_definitions(rdmux_ofi PRIVATE
	RDMUX_VERSION_MAJOR=${PROJECT_VERSION_MAJOR}
	RDMUX_VERSION_MINOR=${PROJECT_VERSION_MINOR}
)

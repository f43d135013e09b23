# libibverbs.so.1 holds all the code, that of librdmacm and libmlx5 included.
rdmux_add_library(rdmux_verbs FILE libibverbs.so.1
	VERSION_SCRIPT ${CMAKE_CURRENT_BINARY_DIR}/abi/libibverbs.map
	LIBRARIES rdmux_verbs_stubs rdmux_engine
	SOURCES
		ah.c
		async.c
		batch.c
		buffer.c
		check/memory.c
		check/operations.c
		check/sends.c
		completion_channel.c
		context.c
		cq.c
		cq_create.c
		cq_iterator.c
		destinations.c
		device.c
		device_memory.c
		event_queue.c
		keys.c
		mr.c
		multicast.c
		names.c
		opcodes.c
		paths.c
		pd.c
		port.c
		post.c
		prefetch.c
		qp.c
		qp_create.c
		qp_modify.c
		qp_state.c
		qp_type.c
		rates.c
		receive_queue.c
		requester.c
		responder.c
		send_queue.c
		srq.c
		system.c
		window.c
)
target_compile_definitions(rdmux_verbs PRIVATE RDMUX_VERSION="${PROJECT_VERSION}")
add_subdirectory(abi)
add_subdirectory(cm)
add_subdirectory(dc)
add_subdirectory(xrc)

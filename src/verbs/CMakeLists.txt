# libibverbs.so.1 holds all the code, that of librdmacm and libmlx5 included.
rdmux_add_library(rdmux_verbs FILE libibverbs.so.1
	VERSION_SCRIPT ${CMAKE_CURRENT_BINARY_DIR}/abi/libibverbs.map
	LIBRARIES rdmux_verbs_stubs rdmux_engine
	SOURCES
		abi/empty.c
)
add_subdirectory(abi)

rdmux_add_test(tcp_stream SOURCES tcp_test.c LIBRARIES rdmux_core)
rdmux_add_test(ring SOURCES ring_test.c LIBRARIES rdmux_core)
rdmux_add_test(wire_fuzz SOURCES fuzz_wire.c fuzz_seeds.c LIBRARIES rdmux_core LABELS threaded)

# The same target under libFuzzer: see docs/wire-format.md.
if(RDMUX_SANITIZE MATCHES fuzzer-no-link)
	add_executable(fuzz_wire fuzz_wire.c)
	target_link_libraries(fuzz_wire PRIVATE rdmux_core)
	target_link_options(fuzz_wire PRIVATE -fsanitize=fuzzer)
endif()

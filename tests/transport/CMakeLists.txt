rdmux_add_test(tcp_stream SOURCES tcp_test.c LIBRARIES rdmux_core)
rdmux_add_test(ring SOURCES ring_test.c)

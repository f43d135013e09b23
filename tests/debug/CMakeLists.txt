rdmux_add_test(check_buffers SOURCES check_buffers.c LIBRARIES verbs_fixture VARIANTS auto tcp)
rdmux_add_test(check_protocol SOURCES check_protocol.c LIBRARIES verbs_fixture)
rdmux_add_command_test(check_terms COMMAND $<TARGET_FILE:test_check_protocol> ends_agree VARIANTS tcp)
rdmux_add_test(check_libfabric SOURCES check_libfabric.c LIBRARIES ofi_fixture verbs_fixture)
# The linker finds our librdmacm for libfabric, and not the library that has its symbols.
target_link_options(test_check_libfabric PRIVATE LINKER:--allow-shlib-undefined)
rdmux_add_python_test(check_stock MODULE debug.check_stock VARIANTS auto LABELS stock)

include(status.cmake)

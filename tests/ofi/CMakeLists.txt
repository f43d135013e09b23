pkg_check_modules(LIBFABRIC REQUIRED IMPORTED_TARGET libfabric)

add_library(ofi_fixture STATIC fixture.c)
target_link_libraries(ofi_fixture PUBLIC PkgConfig::LIBFABRIC PkgConfig::CMOCKA)
add_dependencies(ofi_fixture rdmux_ofi)

rdmux_add_test(ofi_backlog SOURCES backlog_test.c LIBRARIES ofi_fixture VARIANTS auto tcp)
rdmux_add_test(ofi_connections SOURCES connections_test.c LIBRARIES ofi_fixture VARIANTS auto tcp
	LABELS threaded)
rdmux_add_test(ofi_delivery SOURCES delivery_test.c reports_child.c LIBRARIES ofi_fixture
	VARIANTS auto tcp)
rdmux_add_test(ofi_memory SOURCES memory_test.c LIBRARIES ofi_fixture VARIANTS auto map none tcp)
rdmux_add_test(ofi_messages SOURCES messages_test.c LIBRARIES ofi_fixture VARIANTS auto none tcp
	LABELS threaded)
rdmux_add_test(ofi_objects SOURCES objects_test.c LIBRARIES ofi_fixture VARIANTS auto tcp
	LABELS threaded)
rdmux_add_test(ofi_match SOURCES match_test.c
	${PROJECT_SOURCE_DIR}/src/ofi/base/match.c ${PROJECT_SOURCE_DIR}/src/util/hash_table.c)
rdmux_add_test(ofi_reports_host SOURCES reports_host_test.c reports_child.c LIBRARIES ofi_fixture
	VARIANTS auto tcp PRIVILEGED)
rdmux_add_test(ofi_reports_peers SOURCES reports_peers_test.c reports_child.c LIBRARIES ofi_fixture
	VARIANTS auto tcp TIMEOUT 400)

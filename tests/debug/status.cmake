pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)

add_library(status_fixture STATIC status_fixture.c)
target_link_libraries(status_fixture PUBLIC PkgConfig::JANSSON PkgConfig::CMOCKA)

rdmux_add_test(status_verbs SOURCES status_verbs.c LIBRARIES status_fixture verbs_fixture
	VARIANTS auto none tcp)
rdmux_add_test(status_limits SOURCES status_limits.c LIBRARIES status_fixture verbs_fixture)
rdmux_add_test(status_ofi SOURCES status_ofi.c LIBRARIES status_fixture ofi_fixture)
rdmux_add_test(status_scif SOURCES status_scif.c LIBRARIES status_fixture scif_fixture
	VARIANTS auto tcp)

add_executable(status_subject status_subject.c)
target_link_libraries(status_subject PRIVATE rdmux_scif)
rdmux_add_python_test(status_command MODULE debug.status_command)

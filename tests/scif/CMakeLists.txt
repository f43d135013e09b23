add_library(scif_fixture STATIC fixture.c)
target_link_libraries(scif_fixture PUBLIC rdmux_scif rdmux_engine PkgConfig::CMOCKA)

rdmux_add_test(scif_byte_ring SOURCES byte_ring_test.c LIBRARIES rdmux_core)
foreach(name connection message poll services)
	rdmux_add_test(scif_${name} SOURCES ${name}_test.c LIBRARIES scif_fixture VARIANTS auto tcp)
endforeach()
# Not over TCP, whose sockets are closed by system calls that ThreadSanitizer does not see.
set_tests_properties(scif_connection.auto scif_message.auto scif_poll.auto PROPERTIES LABELS threaded)
foreach(name window copy fork)
	rdmux_add_test(scif_${name} SOURCES ${name}_test.c LIBRARIES scif_fixture
		VARIANTS auto map none tcp)
endforeach()
rdmux_add_test(scif_map SOURCES map_test.c LIBRARIES scif_fixture VARIANTS auto map none)
# It steps with the trap flag. Not under ThreadSanitizer, which holds handlers back.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
	rdmux_add_test(scif_handler SOURCES handler_test.c LIBRARIES scif_fixture VARIANTS auto tcp
		TIMEOUT 400)
endif()

foreach(program host card)
	add_executable(offload_${program} ${PROJECT_SOURCE_DIR}/examples/scif/${program}.c)
	target_link_libraries(offload_${program} PRIVATE rdmux_scif)
endforeach()
rdmux_add_python_test(scif_programs MODULE scif.test_programs LABELS stock)
rdmux_add_python_test(scif_hosts MODULE scif.test_hosts PRIVILEGED)

add_library(dc_fixture STATIC dc_fixture.c)
# Ours comes before the system's libibverbs, which has no ibv_exp_* calls.
target_link_libraries(dc_fixture PUBLIC rdmux_verbs verbs_fixture)

foreach(name errors transfer)
	rdmux_add_test(dc_${name} SOURCES ${name}.c LIBRARIES dc_fixture VARIANTS auto map none tcp)
endforeach()
rdmux_add_test(dc_calls SOURCES calls.c LIBRARIES dc_fixture LABELS threaded)

rdmux_add_python_test(dc_examples MODULE dc.test_examples.OneHost VARIANTS auto tcp LABELS stock)
rdmux_add_python_test(dc_examples_hosts MODULE dc.test_examples.TwoHosts VARIANTS tcp LABELS stock
	PRIVILEGED)
rdmux_add_python_test(dc_header MODULE dc.test_header LABELS stock)

# The test compiles this by itself; the target puts it in the linter's compile commands.
add_executable(dc_header_user EXCLUDE_FROM_ALL header_user.c)
target_link_libraries(dc_header_user PRIVATE rdmux_verbs)

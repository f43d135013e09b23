# What a correct program may do with its memory, descriptors, threads and children.

rdmux_add_test(guest_memory SOURCES memory.c LIBRARIES verbs_fixture VARIANTS auto map none tcp)
# Root has the userfaultfd that also guards system calls.
rdmux_add_command_test(guest_memory_privileged COMMAND $<TARGET_FILE:test_guest_memory>
	VARIANTS auto map PRIVILEGED)
rdmux_add_test(guest_process SOURCES process.c LIBRARIES journeys verbs_fixture VARIANTS auto map tcp
	LABELS stock)
rdmux_add_command_test(guest_stack_observed VARIANTS auto tcp LABELS stock COMMAND
	rdmux run --check --leaks --stats stats --trace trace --
	$<TARGET_FILE:test_guest_process> smallest_stack)
rdmux_add_test(guest_listener SOURCES listener.c LIBRARIES cm_fixture LABELS stock)
rdmux_add_test(guest_locking SOURCES locking.c LIBRARIES verbs_fixture VARIANTS auto map
	LABELS stock PRIVILEGED)

# As on kernels before 6.11.
foreach(test guest_memory verbs_memory verbs_fork ofi_memory scif_window scif_map check_buffers)
	rdmux_add_command_test(${test}_old_kernel VARIANTS auto map LABELS stock
		COMMAND $<TARGET_FILE:refuse> PROCMAP_QUERY $<TARGET_FILE:test_${test}>)
endforeach()

rdmux_add_test(share SOURCES share_test.c LIBRARIES rdmux_core LABELS threaded)
rdmux_add_test(share_safety SOURCES share_safety_test.c LIBRARIES rdmux_core LABELS threaded)
# Root has the userfaultfd that also guards system calls.
rdmux_add_command_test(share_safety_privileged COMMAND $<TARGET_FILE:test_share_safety> PRIVILEGED)
rdmux_add_test(channel SOURCES channel_test.c LIBRARIES rdmux_core VARIANTS auto map none tcp
	LABELS threaded)

target_sources(rdmux_core PRIVATE
	check/call.c
	check/inflight.c
	check/objects.c
	check/registration.c
	check/report.c
	check/sleepers.c
	check/terms.c
	control.c
	fault/fault.c
	fault/inject.c
	fault/outage.c
	hook.c
	trace/capture.c
	trace/roce.c
	trace/trace.c
)

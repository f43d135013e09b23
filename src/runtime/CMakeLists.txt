target_sources(rdmux_core PRIVATE
	counters.c
	status.c
	status_records.c
	task.c
	threads.c
	timer.c
	watch.c
)

target_sources(rdmux_core PRIVATE
	engine.c
	status.c
	task.c
	threads.c
	timer.c
	watch.c
)

target_sources(rdmux_core PRIVATE
	counters.c
	reason.c
)

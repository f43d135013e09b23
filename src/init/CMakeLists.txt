target_sources(rdmux_core PRIVATE
	start.c
	statistics.c
)

target_sources(rdmux_core PRIVATE
	reason.c
)

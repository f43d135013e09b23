target_sources(rdmux_core PRIVATE
	address.c
)

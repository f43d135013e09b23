target_sources(rdmux_core PRIVATE
	engine.c
)

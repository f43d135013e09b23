target_sources(rdmux_core PRIVATE
)

# Debian's Open MPI, through the libfabric provider. Only `make test` installs its headers.

pkg_check_modules(OPENMPI IMPORTED_TARGET ompi-c)
if(OPENMPI_FOUND)
	add_executable(exercise exercise.c)
	target_link_libraries(exercise PRIVATE PkgConfig::OPENMPI)
endif()

rdmux_add_python_test(mpi MODULE mpi.test_open_mpi VARIANTS auto tcp LABELS stock TIMEOUT 400)
rdmux_add_python_test(mpi_hosts MODULE mpi.test_hosts VARIANTS auto LABELS stock PRIVILEGED)

# A sanitizer adds symbols and dependencies, so these are labelled to run under none.
rdmux_add_python_test(install_exports MODULE install.test_exports LABELS stock PRIVILEGED)
rdmux_add_python_test(install MODULE install.test_installations LABELS stock PRIVILEGED)

include_directories(${CMAKE_CURRENT_SOURCE_DIR})

add_subdirectory(cli)
add_subdirectory(cm)
add_subdirectory(engine)
add_subdirectory(hosts)
add_subdirectory(transport)
add_subdirectory(util)
add_subdirectory(verbs)

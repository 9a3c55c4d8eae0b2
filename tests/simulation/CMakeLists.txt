file(GLOB_RECURSE simulation_sources CONFIGURE_DEPENDS *.c)
tshard_test_program(simulation SOURCES ${simulation_sources} LIBRARIES tshard_cluster)
add_test(NAME simulation.core COMMAND test_simulation)

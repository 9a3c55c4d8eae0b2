tshard_test_program(simulation
  SOURCES agent.c client.c disk.c fabric.c ledger.c test_cases.c test_random.c test_restart.c world.c
  LIBRARIES tshard_cluster)
add_test(NAME simulation.core COMMAND test_simulation)

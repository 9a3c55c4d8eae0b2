tshard_test_program(simulation
  SOURCES agent.c audit.c client.c daemon.c device.c fabric.c files.c ledger.c moves.c network.c
    order.c test_cases.c test_random.c test_restart.c trace.c workload.c world.c
  LIBRARIES tshard_cluster)
add_test(NAME simulation.core COMMAND test_simulation)

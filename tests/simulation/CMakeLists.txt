tshard_test_program(simulation
  SOURCES agent.c audit.c client.c copies.c daemon.c device.c errands.c fabric.c files.c ledger.c
    moves.c network.c order.c sources.c test_cases.c test_copies.c test_donation.c
    test_hung_mounts.c test_random.c test_restart.c test_sources.c trace.c updates.c workload.c
    world.c
  LIBRARIES tshard_cluster)
add_test(NAME simulation.core COMMAND test_simulation)

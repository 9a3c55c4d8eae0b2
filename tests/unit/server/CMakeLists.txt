pkg_check_modules(SQLITE REQUIRED IMPORTED_TARGET sqlite3)
tshard_test_program(store SOURCES test_store.c ${PROJECT_SOURCE_DIR}/daemon/server/store.c
  LIBRARIES tshard_proto PkgConfig::SQLITE)
add_test(NAME unit.store COMMAND test_store)

# The wheel's copy of the library, which pyproject.toml asks for. A wheel can hold no links.
install(FILES $<TARGET_FILE:tshard> DESTINATION tshard RENAME libtshard.so
  COMPONENT wheel EXCLUDE_FROM_ALL)

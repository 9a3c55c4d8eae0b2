# A project of someone else's, which finds the installed library. EXAMPLE is the program to build.
cmake_minimum_required(VERSION 3.22)
project(consumer C)
find_package(tshard 0.1 REQUIRED)

add_executable(shared ${EXAMPLE})
target_link_libraries(shared PRIVATE tshard::tshard)
add_executable(static ${EXAMPLE})
target_link_libraries(static PRIVATE tshard::static)

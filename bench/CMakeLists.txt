find_package(benchmark REQUIRED)

add_executable(ring_bench ring_bench.cpp)
target_link_libraries(ring_bench PRIVATE doctor_ring benchmark::benchmark_main)
set_target_properties(ring_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

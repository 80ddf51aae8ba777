add_executable(nccl-doctor analyze.cpp main.cpp run.cpp)
target_link_libraries(nccl-doctor PRIVATE doctor_monitor CLI11::CLI11)
target_compile_definitions(nccl-doctor PRIVATE DOCTOR_VERSION="${PROJECT_VERSION}")
add_dependencies(nccl-doctor nccl-doctor-tracer)

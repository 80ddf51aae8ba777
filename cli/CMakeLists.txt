file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(nccl-doctor ${sources})
# CLI11's header is most of the time that each of these files takes.
set_target_properties(nccl-doctor PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(nccl-doctor PRIVATE doctor_repro CLI11::CLI11)
target_compile_definitions(nccl-doctor PRIVATE DOCTOR_VERSION="${PROJECT_VERSION}")
add_dependencies(nccl-doctor nccl-doctor-tracer nccl-profiler-doctor)

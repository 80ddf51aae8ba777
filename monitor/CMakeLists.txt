file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(doctor_monitor STATIC ${sources})
target_link_libraries(doctor_monitor PUBLIC doctor_analyzer doctor_ring PRIVATE PkgConfig::dw)
add_dependencies(doctor_monitor nccl-doctor-stacks)

file(GLOB sources CONFIGURE_DEPENDS replay/*.cpp shrink/*.cpp sweep/*.cpp)
add_library(doctor_repro STATIC ${sources})
target_link_libraries(doctor_repro PUBLIC doctor_monitor)

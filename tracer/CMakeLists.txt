# What runs inside a job goes to lib/nccl-doctor, where the executable looks for it.
set(guest ${PROJECT_BINARY_DIR}/lib/nccl-doctor)

add_library(doctor_ring STATIC ring/mapping.cpp ring/proc_stat.cpp ring/reader.cpp ring/writer.cpp)
target_link_libraries(doctor_ring PUBLIC Boost::headers)

add_library(nccl-doctor-tracer SHARED interface.cpp)
target_link_libraries(nccl-doctor-tracer PRIVATE doctor_ring)
# It is loaded before anything of the job's, so it must not choose the job's libstdc++ for it.
target_link_options(nccl-doctor-tracer PRIVATE -static-libstdc++ -static-libgcc
                    LINKER:--exclude-libs,ALL LINKER:--gc-sections LINKER:-z,nodelete)
set_target_properties(nccl-doctor-tracer PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${guest})

# The native kernel ships as source, because it is compiled against the job's own PyTorch.
file(GLOB_RECURSE python RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS python/*.py)
file(GLOB kernel RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS torch/*)
foreach(file IN LISTS python)
  configure_file(${file} ${guest}/${file} COPYONLY)
endforeach()
foreach(file IN LISTS kernel ITEMS interface.hpp ring/call.hpp ring/vocabulary.hpp)
  configure_file(${file} ${guest}/src/tracer/${file} COPYONLY)
endforeach()
configure_file(include/nccl_doctor.h ${PROJECT_BINARY_DIR}/include/nccl_doctor.h COPYONLY)

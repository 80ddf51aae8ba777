# Headers are most of the time that a file takes, so files that share heavy ones are compiled as one.
function(add_unity_library name)
  add_library(${name} OBJECT ${ARGN})
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_compile_options(${name} PRIVATE -O1)
  target_link_libraries(${name} PRIVATE pytorch)
endfunction()

file(GLOB sources CONFIGURE_DEPENDS data/*.cpp files/*.cpp launch/*.cpp plan/*.cpp)
add_library(train_plan STATIC ${sources} loop/fault.cpp loop/journal.cpp model/config.cpp model/layout.cpp)
target_link_libraries(train_plan PUBLIC doctor_analyzer PRIVATE CLI11::CLI11)
target_compile_definitions(train_plan PRIVATE DOCTOR_PYTHON="${python}")
configure_file(data/encode_texts.py ${PROJECT_BINARY_DIR}/lib/nccl-doctor/encode_texts.py COPYONLY)

add_unity_library(train_model loop/optimizer.cpp loop/sampler.cpp loop/save.cpp loop/train.cpp
                  model/custom_gradient.cpp model/decoder.cpp model/weights.cpp parallel/ddp.cpp
                  parallel/flat_shard.cpp parallel/tensor_parallel.cpp parallel/zero3.cpp)
add_unity_library(train_groups parallel/gloo.cpp parallel/group.cpp parallel/mesh.cpp ../tracer/torch/kernel.cpp)
if(TARGET pytorch_nccl)
  target_sources(train_groups PRIVATE parallel/nccl.cpp)
  target_link_libraries(train_groups PRIVATE pytorch_nccl)
else()
  target_sources(train_groups PRIVATE parallel/no_nccl.cpp)
endif()

add_executable(nccl-doctor-train main.cpp trace.cpp)
target_link_libraries(nccl-doctor-train PRIVATE train_model train_groups train_plan nccl-doctor-tracer)

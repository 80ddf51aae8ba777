# Defines the target `pytorch` from DOCTOR_PYTHON's PyTorch, and `pytorch_nccl` if that has CUDA.
# PyTorch's own CMake package is of no use here: it insists on a whole CUDA toolkit of the same version.
execute_process(
  COMMAND "${DOCTOR_PYTHON}" -c "import sys, torch; print(sys.executable, torch.__path__[0], torch.__version__, sep=';', end='')"
  OUTPUT_VARIABLE found RESULT_VARIABLE failed ERROR_QUIET)
if(failed)
  message(WARNING "The trainer is left out: DOCTOR_PYTHON is not a Python with PyTorch")
  return()
endif()
list(POP_FRONT found python torch version)
if(version VERSION_LESS 2.9)
  message(WARNING "The trainer is left out: it needs PyTorch 2.9 or later, and ${python} has ${version}")
  return()
endif()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${torch}/version.py)

# PyTorch's packages leave out Gloo's headers. Only pointers to its classes cross the interface, so the
# distribution's will do.
find_path(GLOO_HEADERS gloo/context.h REQUIRED)
add_library(pytorch INTERFACE IMPORTED)
target_include_directories(pytorch INTERFACE ${torch}/include ${torch}/include/torch/csrc/api/include ${GLOO_HEADERS})
target_compile_definitions(pytorch INTERFACE AT_PER_OPERATOR_HEADERS USE_DISTRIBUTED USE_C10D_GLOO FMT_HEADER_ONLY)
target_link_libraries(pytorch INTERFACE ${torch}/lib/libtorch_cpu.so ${torch}/lib/libc10.so)
target_link_options(pytorch INTERFACE LINKER:--allow-shlib-undefined)

if(NOT EXISTS ${torch}/lib/libtorch_cuda.so)
  return()
endif()
# The NCCL header must be that of PyTorch's own NCCL. The compiler's headers are not among PyTorch's
# dependencies, but Triton, which is, has them.
file(GLOB cuda_headers ${torch}/../nvidia/*/include)
find_path(cuda_crt crt/host_config.h NO_CACHE
          HINTS ${cuda_headers} ${torch}/../triton/backends/nvidia/include PATHS /usr/local/cuda/include)
find_path(nccl_headers nccl.h NO_CACHE HINTS ${cuda_headers})
if(NOT cuda_crt OR NOT nccl_headers)
  message(WARNING "The trainer will run on the CPU only: CUDA's or NCCL's headers are missing")
  return()
endif()
add_library(pytorch_nccl INTERFACE IMPORTED)
target_include_directories(pytorch_nccl INTERFACE ${nccl_headers} ${cuda_headers} ${cuda_crt})
target_compile_definitions(pytorch_nccl INTERFACE USE_C10D_NCCL)
target_link_libraries(pytorch_nccl INTERFACE pytorch ${torch}/lib/libtorch_cuda.so ${torch}/lib/libc10_cuda.so)

add_library(doctor_kernels_cpu STATIC fingerprint_cpu.cpp)

if(TARGET cuda_headers)
  add_library(doctor_kernels STATIC fingerprint.cu spin.cu)
  target_link_libraries(doctor_kernels PUBLIC doctor_kernels_cpu cuda_headers CUDA::cudart_static)
  target_compile_options(doctor_kernels PRIVATE --expt-relaxed-constexpr)
endif()

# Builds the RMSNorm of the suite into a program, as it is and, with -DACF=FILE, tuned.
cmake_minimum_required(VERSION 3.18)
project(rmsnorm CUDA)

set(ACF "" CACHE FILEPATH "An ACF of ../kernels/rmsnorm.cu")
set(CIQ ciq CACHE STRING "The command that runs ciq, as a list")

add_library(host OBJECT main.cu)

function(add_program name)
  add_library(${name}_kernel OBJECT ../kernels/rmsnorm.cu)
  target_compile_options(${name}_kernel PRIVATE -no-compress) # So that its code can be found.
  add_executable(${name} $<TARGET_OBJECTS:host> $<TARGET_OBJECTS:${name}_kernel>)
endfunction()

add_program(default)
if(ACF)
  add_program(tuned)
  set_property(TARGET tuned_kernel PROPERTY CUDA_COMPILER_LAUNCHER
               ${CIQ} nvcc --apply-controls=${ACF})
endif()

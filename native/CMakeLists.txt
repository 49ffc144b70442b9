cmake_minimum_required(VERSION 3.18...3.31)
project(tensorprep LANGUAGES CXX)

include(CheckCXXCompilerFlag)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

function(add_kernels name)
    nanobind_add_module(${name} NOMINSIZE module.cpp)
    target_compile_features(${name} PRIVATE cxx_std_17)
    target_compile_definitions(${name} PRIVATE MODULE_NAME=${name})
    # A fused multiply-add would round sums differently from the NumPy primitives.
    # Nothing reads the exception flags, and keeping them exact stops loops with a condition from vectorising.
    target_compile_options(${name} PRIVATE -ffp-contract=off -fno-trapping-math ${ARGN})
    install(TARGETS ${name} LIBRARY DESTINATION tensorprep/backend)
endfunction()

add_kernels(_native)

# A second build, which is loaded where the processor has these instructions.
check_cxx_compiler_flag("-Werror -mavx2 -mbmi2" HAS_AVX2)
if(HAS_AVX2)
    add_kernels(_native_avx2 -mavx2 -mbmi2)
endif()

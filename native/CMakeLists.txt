cmake_minimum_required(VERSION 3.18...3.31)
project(tensorprep LANGUAGES CXX)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native NOMINSIZE NOSTRIP module.cpp)
target_compile_features(_native PRIVATE cxx_std_17)
# A fused multiply-add would round sums differently from the NumPy primitives.
target_compile_options(_native PRIVATE -ffp-contract=off)

install(TARGETS _native LIBRARY DESTINATION tensorprep/backend)

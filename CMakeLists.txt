cmake_minimum_required(VERSION 3.25)
project(fastcbm LANGUAGES CXX)

option(FASTCBM_WERROR "Treat compiler warnings as errors" OFF)
option(FASTCBM_BUNDLE_OPENMP "Install GCC's OpenMP library too, for a portable wheel" OFF)
set(FASTCBM_CUDA AUTO CACHE STRING "Build the CUDA kernels: AUTO (if nvcc is found), ON or OFF")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
# simdjson's two source files come with its Python binding, which is only a build requirement.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c
          "import importlib.metadata as m; print(m.distribution('pysimdjson').locate_file('simdjson'))"
  OUTPUT_VARIABLE simdjson_folder OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS csrc/*.cpp)
list(FILTER sources EXCLUDE REGEX bindings/cuda.cpp)
pybind11_add_module(_C NO_EXTRAS ${sources})
target_include_directories(_C PRIVATE csrc)
target_include_directories(_C SYSTEM PRIVATE ${simdjson_folder})
target_link_libraries(_C PRIVATE OpenMP::OpenMP_CXX)
# Left to fuse multiplies and adds itself, a compiler may round a full tile and a partial one
# differently, and a text's score would depend on its neighbours.
set(cxx_options -ffp-contract=off -Wall -Wextra $<$<BOOL:${FASTCBM_WERROR}>:-Werror>)
target_compile_options(_C PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${cxx_options}>")

if(FASTCBM_CUDA STREQUAL AUTO)
  include(CheckLanguage)
  check_language(CUDA)
  set(FASTCBM_CUDA OFF)
  if(CMAKE_CUDA_COMPILER)
    # The kernels are C++20 and use `st.async`, which nvcc has from version 12.1.
    execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE nvcc_version)
    if(nvcc_version MATCHES "release ([0-9.]+)" AND CMAKE_MATCH_1 VERSION_GREATER_EQUAL 12.1)
      set(FASTCBM_CUDA ON)
    endif()
  endif()
endif()
if(FASTCBM_CUDA)
  cmake_minimum_required(VERSION 3.25.2)  # The first that compiles CUDA as C++20.
  set(chosen_architectures "${CMAKE_CUDA_ARCHITECTURES}")
  enable_language(CUDA)
  if(NOT chosen_architectures)
    # A card runs the code of its generation's first. One that nvcc does not know compiles the PTX.
    execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE known)
    string(REGEX MATCHALL "([89]|[1-9][0-9])0\n" known "${known}")
    string(REPLACE "\n" "" known "${known}")
    list(SORT known COMPARE NATURAL)
    list(POP_BACK known newest)
    list(TRANSFORM known APPEND -real)
    set(CMAKE_CUDA_ARCHITECTURES ${known} ${newest} CACHE STRING "The GPUs to build for" FORCE)
  endif()
  file(GLOB kernels CONFIGURE_DEPENDS csrc/cuda/*.cu)
  target_sources(_C PRIVATE ${kernels} csrc/bindings/cuda.cpp)
  set_target_properties(_C PROPERTIES CUDA_STANDARD 20 CUDA_RUNTIME_LIBRARY Static
                                      CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}")
  string(REPLACE ";" "," architectures "${CMAKE_CUDA_ARCHITECTURES}")
  set_source_files_properties(csrc/bindings/module.cpp PROPERTIES COMPILE_DEFINITIONS
                              FASTCBM_CUDA_ARCHITECTURES="${architectures}")
  set(cuda_options --threads=0 -Xptxas=--warn-on-spills,--warn-on-local-memory-usage
                   $<$<BOOL:${FASTCBM_WERROR}>:--Werror=all-warnings>)
  target_compile_options(_C PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${cuda_options}>")
endif()

if(FASTCBM_BUNDLE_OPENMP)
  if(NOT OpenMP_gomp_LIBRARY)
    message(FATAL_ERROR "A portable wheel needs GCC, whose OpenMP torch has too. Set CXX=g++.")
  endif()
  # The spinning threads of two OpenMP libraries would take each other's cores. A process loads one
  # library of each name, so ours keeps the name that torch's has, and is only the second choice.
  file(REAL_PATH ${OpenMP_gomp_LIBRARY} libgomp)
  install(PROGRAMS ${libgomp} DESTINATION fastcbm.libs RENAME libgomp.so.1)
  set_target_properties(_C PROPERTIES INSTALL_RPATH "$ORIGIN/../torch/lib;$ORIGIN/../fastcbm.libs")
endif()

install(TARGETS _C DESTINATION fastcbm)

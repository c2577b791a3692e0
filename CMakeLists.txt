cmake_minimum_required(VERSION 3.22)
project(fastcbm LANGUAGES CXX)

option(FASTCBM_WERROR "Treat compiler warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

set(unicode_script ${PROJECT_SOURCE_DIR}/csrc/text/make_unicode_tables.py)
add_custom_command(
  OUTPUT unicode_tables.inc
  COMMAND Python::Interpreter ${unicode_script} unicode_tables.inc
  DEPENDS ${unicode_script})

file(GLOB_RECURSE sources CONFIGURE_DEPENDS csrc/*.cpp)
pybind11_add_module(_C NO_EXTRAS ${sources} unicode_tables.inc)
target_include_directories(_C PRIVATE csrc ${PROJECT_BINARY_DIR})
target_link_libraries(_C PRIVATE OpenMP::OpenMP_CXX)
# Left to fuse multiplies and adds itself, a compiler may round a full tile and a partial one
# differently, and a text's score would depend on its neighbours.
target_compile_options(_C PRIVATE -ffp-contract=off -Wall -Wextra
                                  $<$<BOOL:${FASTCBM_WERROR}>:-Werror>)

install(TARGETS _C DESTINATION fastcbm)

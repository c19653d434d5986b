# The target `python` leaves an importable package in <build>/python/.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
if(NOT TARGET Python::SABIModule)
  # CMake before 3.26 lacks this target, which on Linux is only the headers.
  add_library(Python::SABIModule INTERFACE IMPORTED)
  target_link_libraries(Python::SABIModule INTERFACE Python::Module)
endif()

execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG QUIET)
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "nanobind was not found: run `${Python_EXECUTABLE} -m pip install nanobind`.")
endif()

set(package "${PROJECT_BINARY_DIR}/python/warpwright")

file(GLOB bindings CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${bindings})
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${package}")
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)
target_link_libraries(_core PRIVATE ww_app_analyze ww_ops)

file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}"
     warpwright/*.py warpwright/*.pyi warpwright/py.typed _warpwright_vllm/*.py)
foreach(module IN LISTS modules)
  set(copy "${PROJECT_BINARY_DIR}/python/${module}")
  add_custom_command(OUTPUT "${copy}" DEPENDS "${module}"
    COMMAND "${CMAKE_COMMAND}" -E copy "${CMAKE_CURRENT_SOURCE_DIR}/${module}" "${copy}"
    COMMENT "Copying ${module}" VERBATIM)
  list(APPEND copies "${copy}")
endforeach()
add_custom_target(python ALL DEPENDS _core ${copies})
file(MAKE_DIRECTORY "${package}")
file(CREATE_LINK ../cubins "${PROJECT_BINARY_DIR}/python/cubins" SYMBOLIC)  # where the module looks for them

# What lets vLLM find the plug-in in that folder, as it does in an installed wheel.
set(metadata "${PROJECT_BINARY_DIR}/python/warpwright.dist-info")
file(STRINGS ../pyproject.toml entry_point REGEX "^warpwright = ")
string(REPLACE "\"" "" entry_point "${entry_point}")
file(WRITE "${metadata}/entry_points.txt" "[vllm.general_plugins]\n${entry_point}\n")
file(WRITE "${metadata}/METADATA" "Metadata-Version: 2.1\nName: warpwright\nVersion: ${PROJECT_VERSION}\n")

if(WARPWRIGHT_TESTS)
  # The same binding over a plain host product, so that the Python front is tested without a GPU too.
  nanobind_add_module(host_core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN host
                      bindings/gemm.cpp bindings/program.cpp
                      bindings/program_products.cpp
                      bindings/quantize.cpp
                      bindings/pack.cpp ../tests/python/host_pack.cpp
                      bindings/scales.cpp bindings/tensor.cpp bindings/without_gil.cpp
                      ../src/ops/gemm/problem.cpp ../src/ops/gemm/problem_json.cpp
                      ../src/ops/quantize/problem.cpp
                      bindings/moe.cpp ../src/ops/moe/plan.cpp ../src/ops/moe/problem.cpp
                      ../tests/python/host_moe.cpp
                      bindings/training.cpp ../src/ops/training/reference.cpp ../tests/python/host_training.cpp
                      ../tests/python/host_core.cpp ../tests/python/host_decoding.cpp)
  set_target_properties(host_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/python"
                        UNITY_BUILD ON)
  target_include_directories(host_core PRIVATE bindings ../tests)
  target_link_libraries(host_core PRIVATE ww_base)
endif()

cmake_minimum_required(VERSION 3.24)
project(warpwright VERSION 0.2.0 LANGUAGES CXX)

option(WARPWRIGHT_TESTS "Build the tests and examples" ${PROJECT_IS_TOP_LEVEL})
option(WARPWRIGHT_PYTHON "Build the Python package, for the interpreter Python_EXECUTABLE" OFF)
option(WARPWRIGHT_WERROR "Treat compiler warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
string(REPLACE -O3 -O2 CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")  # builds sooner
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(cmake/Dependencies.cmake)
include(cmake/Unity.cmake)

add_library(ww_options INTERFACE)
target_include_directories(ww_options INTERFACE include src "${PROJECT_SOURCE_DIR}")
target_compile_definitions(ww_options INTERFACE WARPWRIGHT_VERSION="${PROJECT_VERSION}")
target_compile_options(ww_options INTERFACE -Wall -Wextra -Wno-missing-field-initializers
                       $<$<BOOL:${WARPWRIGHT_WERROR}>:-Werror>)
if(CMAKE_COMPILER_IS_GNUCXX AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13 AND CMAKE_CXX_FLAGS_RELEASE MATCHES -O2)
  target_compile_options(ww_options INTERFACE -Wno-restrict)  # fires once std::string's operator+ is inlined
endif()
target_link_libraries(ww_options INTERFACE fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)

# One static library for a folder of src/: ww_<folder> or ww_app_<folder>. The other arguments are what it links.
function(warpwright_layer folder)
  string(REPLACE "apps/" "app_" name ${folder})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "src/${folder}/*.cpp")
  add_library(ww_${name} STATIC ${sources})
  target_link_libraries(ww_${name} PUBLIC ww_options ${ARGN})
  warpwright_unity_by_folder(ww_${name})
endfunction()

# The kernel library. A new operation is a new folder under src/ops/, and needs nothing here.
warpwright_layer(base)
warpwright_layer(gpu ww_base ${CMAKE_DL_LIBS})
warpwright_layer(measure ww_gpu)
warpwright_layer(tune ww_measure)
warpwright_layer(ops ww_tune)

# The applications.
warpwright_layer(apps/present ww_base)
warpwright_layer(apps/runs ww_ops)
warpwright_layer(apps/workload ww_ops ZLIB::ZLIB)
warpwright_layer(apps/tune ww_ops)
warpwright_layer(apps/report ww_app_present ww_app_runs)
warpwright_layer(apps/analyze ww_app_present ww_app_workload)
warpwright_layer(apps/bench ww_app_report ww_app_workload)
warpwright_layer(apps/vendor ww_app_workload)

file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS kernels/*.cuh kernels/*.hpp)
set(embedded "${PROJECT_BINARY_DIR}/generated/embedded_kernels.inc")
add_custom_command(OUTPUT "${embedded}" DEPENDS ${kernel_sources} cmake/EmbedKernels.cmake
  COMMAND "${CMAKE_COMMAND}" "-DROOT=${PROJECT_SOURCE_DIR}" "-DOUTPUT=${embedded}"
          -P "${PROJECT_SOURCE_DIR}/cmake/EmbedKernels.cmake" VERBATIM)
target_sources(ww_gpu PRIVATE "${embedded}")
target_include_directories(ww_gpu PRIVATE "${PROJECT_BINARY_DIR}/generated")
target_include_directories(ww_gpu SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_compile_definitions(ww_gpu PRIVATE WARPWRIGHT_CUDA_LIBRARIES="${CUDAToolkit_LIBRARY_DIR}")

set(commit_header "${PROJECT_BINARY_DIR}/generated/commit.hpp")
add_custom_target(ww_commit BYPRODUCTS "${commit_header}"
  COMMAND "${CMAKE_COMMAND}" "-DROOT=${PROJECT_SOURCE_DIR}" "-DOUTPUT=${commit_header}"
          -P "${PROJECT_SOURCE_DIR}/cmake/Commit.cmake" VERBATIM)
add_dependencies(ww_app_bench ww_commit)
target_include_directories(ww_app_bench PRIVATE "${PROJECT_BINARY_DIR}/generated")

file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)
add_executable(warpwright_cli ${cli_sources})
set_target_properties(warpwright_cli PROPERTIES OUTPUT_NAME warpwright)
# The commands only parse flags, and optimising CLI11 is the slowest part of a build.
target_compile_options(warpwright_cli PRIVATE -O0)
target_link_libraries(warpwright_cli PRIVATE CLI11::CLI11 ww_app_analyze ww_app_bench ww_app_tune ww_app_vendor)

add_subdirectory(tools)

if(WARPWRIGHT_PYTHON)
  add_subdirectory(python bindings)
endif()

include(cmake/Install.cmake)

if(WARPWRIGHT_TESTS)
  enable_testing()
  add_subdirectory(examples/cpp examples)
  add_subdirectory(tests)
endif()

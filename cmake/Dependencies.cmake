# Installed packages are taken first; pinned releases are downloaded otherwise.
include(FetchContent)

find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)

# Only the toolkit's headers are needed to build: the driver, NVRTC and cuBLASLt are loaded at run time.
find_package(CUDAToolkit 13.0 QUIET)
if(NOT CUDAToolkit_FOUND)
  message(FATAL_ERROR "The CUDA 13 toolkit was not found: install it, or set CUDAToolkit_ROOT to its folder.")
endif()

FetchContent_Declare(fmt GIT_REPOSITORY https://github.com/fmtlib/fmt GIT_TAG 9.1.0 FIND_PACKAGE_ARGS 9)
FetchContent_Declare(CLI11 GIT_REPOSITORY https://github.com/CLIUtils/CLI11 GIT_TAG v2.1.2 FIND_PACKAGE_ARGS)
FetchContent_Declare(nlohmann_json GIT_REPOSITORY https://github.com/nlohmann/json GIT_TAG v3.11.2
                     FIND_PACKAGE_ARGS 3.11)
FetchContent_MakeAvailable(fmt CLI11 nlohmann_json)
set(WARPWRIGHT_FMT fmt::fmt)

if(WARPWRIGHT_TESTS)
  FetchContent_Declare(GTest GIT_REPOSITORY https://github.com/google/googletest GIT_TAG release-1.12.1
                       FIND_PACKAGE_ARGS)
  FetchContent_Declare(rapidcheck GIT_REPOSITORY https://github.com/emil-e/rapidcheck GIT_TAG 08b5058
                       FIND_PACKAGE_ARGS)
  FetchContent_MakeAvailable(GTest rapidcheck)
endif()

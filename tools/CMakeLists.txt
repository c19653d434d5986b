add_executable(build_cubins build_cubins.cpp)
target_link_libraries(build_cubins PRIVATE ww_gemm)
add_custom_target(cubins ALL COMMAND build_cubins "${PROJECT_BINARY_DIR}/cubins" VERBATIM)

add_executable(sweep EXCLUDE_FROM_ALL sweep.cpp)
target_link_libraries(sweep PRIVATE ww_tune)

include(GoogleTest)

# One program, test_<folder>, for a folder of tests/. The other arguments are the layers under test.
function(warpwright_tests folder)
  file(GLOB sources CONFIGURE_DEPENDS "${folder}/*.cpp")
  add_executable(test_${folder} ${sources})
  target_include_directories(test_${folder} PRIVATE .)
  target_compile_options(test_${folder} PRIVATE -O0)
  target_compile_definitions(test_${folder} PRIVATE WARPWRIGHT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  target_link_libraries(test_${folder} PRIVATE ${ARGN} GTest::gmock GTest::gtest_main rapidcheck)
  gtest_discover_tests(test_${folder} DISCOVERY_MODE PRE_TEST
                       PROPERTIES LABELS ${folder} ENVIRONMENT RC_PARAMS=seed=1)
endfunction()

warpwright_tests(base ww_base)
warpwright_tests(workload ww_workload)
warpwright_tests(model ww_model)
warpwright_tests(report ww_report)
warpwright_tests(bench ww_bench)
warpwright_tests(survey ww_survey)
warpwright_tests(gemm ww_api)
warpwright_tests(analyze ww_analyze)
warpwright_tests(tune ww_api)
warpwright_tests(mhc ww_api)
warpwright_tests(quantize ww_api)

# Needs clang, with -fsanitize=fuzzer-no-link among the flags; docs/sources.md has the commands.
add_executable(fuzz_sources EXCLUDE_FROM_ALL workload/fuzz_target.cpp)
target_link_libraries(fuzz_sources PRIVATE ww_workload)
target_link_options(fuzz_sources PRIVATE -fsanitize=fuzzer)

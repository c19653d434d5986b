# With CMAKE_UNITY_BUILD, which CI sets, each target is one translation unit: most of a file's compile time goes
# to headers and templates that its neighbours share. A file whose private names clash with a neighbour's must
# be listed here, or the names changed.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set_source_files_properties(
  cli/tune_command.cpp
  src/gpu/compiler.cpp
  src/tune/mhc_search.cpp
  src/workload/readers/cublas_log.cpp
  src/workload/readers/cublaslt_call.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

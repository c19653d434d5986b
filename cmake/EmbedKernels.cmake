# Script mode: writes OUTPUT, the initialisers of a table with the name and text of each file in ROOT/kernels.
file(GLOB_RECURSE names RELATIVE "${ROOT}" "${ROOT}/kernels/*.cuh" "${ROOT}/kernels/*.hpp")
set(table "")
foreach(name IN LISTS names)
  file(READ "${ROOT}/${name}" text)
  string(APPEND table "{\"${name}\", R\"embedded(${text})embedded\"},\n")
endforeach()
file(WRITE "${OUTPUT}" "${table}")

# Run at every build: writes the checkout's commit to OUTPUT, touching the file only if that has changed.
set(commit "")
if(EXISTS "${ROOT}/.git")
  execute_process(COMMAND git -C "${ROOT}" --no-optional-locks describe --always --dirty --abbrev=12 --exclude=*
                  OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
file(CONFIGURE OUTPUT "${OUTPUT}" CONTENT "#define WARPWRIGHT_COMMIT \"${commit}\"\n")

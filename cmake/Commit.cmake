# Runs at every build, and rewrites OUTPUT only when the commit has changed.
execute_process(COMMAND git --git-dir=.git describe --always --dirty --abbrev=12 --exclude=* WORKING_DIRECTORY ${SOURCE}
                OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT commit)
  set(commit unknown)
endif()
file(CONFIGURE OUTPUT ${OUTPUT} CONTENT "namespace longhaul::app {\nconst char* commit() { return \"${commit}\"; }\n}\n")

# What every target shares. src/ is on the path for headers that mention third-party types.
add_library(longhaul_options INTERFACE)
target_include_directories(longhaul_options INTERFACE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
set(longhaul_warnings -Wall -Wextra -Wshadow -Wno-missing-field-initializers $<$<BOOL:${LONGHAUL_WERROR}>:-Werror>)
target_compile_options(longhaul_options INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:-pthread;${longhaul_warnings}>")
target_link_libraries(longhaul_options INTERFACE Threads::Threads)
# PyTorch's wheel exports its own std::filesystem, whose remove_all crashes. The real one must be loaded first.
target_link_options(longhaul_options INTERFACE LINKER:--push-state,--no-as-needed,-lstdc++,--pop-state)
if(LONGHAUL_SANITIZE)
  target_compile_options(longhaul_options INTERFACE
                         "$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${LONGHAUL_SANITIZE};-fno-sanitize-recover=all>")
  # With sanitizers, GCC sees uninitialized values in std::regex.
  target_compile_options(longhaul_options INTERFACE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-maybe-uninitialized>)
  target_link_options(longhaul_options INTERFACE -fsanitize=${LONGHAUL_SANITIZE})
endif()

# A precompiled header differs from one build directory to the next, which would defeat ccache. It reads the .sum
# file instead, which names what the header was made from.
function(longhaul_precompile target)
  target_precompile_headers(${target} PRIVATE ${ARGN})
  file(CONFIGURE OUTPUT CMakeFiles/${target}.dir/cmake_pch.hxx.gch.sum
       CONTENT "${TORCH_INCLUDE_DIRS} ${Torch_VERSION} ${GTest_VERSION} ${ARGN}")
endfunction()

# ATen's core header takes seconds to parse, so it is precompiled once for all targets that use it.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/aten_pch.cpp CONTENT "")
add_library(longhaul_aten_pch OBJECT ${PROJECT_BINARY_DIR}/aten_pch.cpp)
target_link_libraries(longhaul_aten_pch PRIVATE longhaul_options torch)
longhaul_precompile(longhaul_aten_pch <ATen/core/Tensor.h> <ATen/TensorOperators.h>)

function(longhaul_use_aten target)
  target_link_libraries(${target} PUBLIC torch)
  target_precompile_headers(${target} REUSE_FROM longhaul_aten_pch)
endfunction()

# Most of a source's time goes to headers, so up to ten of one folder are compiled as one. Names that are private to a
# file must therefore differ within its folder. A source with flags of its own stays alone.
function(longhaul_compile_together target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${LONGHAUL_UNITY} UNITY_BUILD_MODE GROUP)
  # GCC takes the sources for headers, where a member of a private type would be a mistake.
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME folder)
    list(APPEND seen_in_${folder} ${source})
    list(LENGTH seen_in_${folder} count)
    math(EXPR batch "(${count} - 1) / 10")
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${folder}${batch})
  endforeach()
endfunction()

# longhaul_layer(NAME [ATEN] [USES layer...] [LINKS library...] [EXCLUDE regex])
# One static library from every .cpp below the calling folder.
function(longhaul_layer name)
  cmake_parse_arguments(layer "ATEN" "EXCLUDE" "USES;LINKS" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
  if(layer_EXCLUDE)
    list(FILTER sources EXCLUDE REGEX ${layer_EXCLUDE})
  endif()
  add_library(longhaul_${name} STATIC ${sources})
  longhaul_compile_together(longhaul_${name})
  list(TRANSFORM layer_USES PREPEND longhaul_)
  target_link_libraries(longhaul_${name} PUBLIC longhaul_options ${layer_USES} PRIVATE ${layer_LINKS})
  if(layer_ATEN)
    longhaul_use_aten(longhaul_${name})
  endif()
endfunction()

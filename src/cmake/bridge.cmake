# A stock Lua that is compiled as C++ has mangled names, which C cannot call. For such a Lua the
# library gets a bridge, which write-bridge.cmake makes from that Lua's own headers.

function(executors_detect_cxx_lua result)
  set(imported TRUE)
  if(EXECUTORS_LUA_TARGET)
    get_target_property(imported ${EXECUTORS_LUA_TARGET} IMPORTED)
  endif()
  if(imported)
    # The library exists already, so a C program can try to link to it.
    include(CheckSymbolExists)
    set(CMAKE_REQUIRED_LIBRARIES executors::lua ${CMAKE_DL_LIBS} $<$<BOOL:${UNIX}>:m>)
    check_symbol_exists(lua_gettop lua.h EXECUTORS_LUA_LINKS_FROM_C)
    if(NOT EXECUTORS_LUA_LINKS_FROM_C)
      set(${result} ON PARENT_SCOPE)
    endif()
    return()
  endif()
  get_target_property(target ${EXECUTORS_LUA_TARGET} ALIASED_TARGET)
  if(NOT target)
    set(target ${EXECUTORS_LUA_TARGET})
  endif()
  get_target_property(sources ${target} SOURCES)
  get_target_property(folder ${target} SOURCE_DIR)
  get_target_property(options ${target} COMPILE_OPTIONS)
  list(FILTER sources INCLUDE REGEX "(lapi|onelua)\\.c")
  foreach(source ${sources})
    get_filename_component(source ${source} ABSOLUTE BASE_DIR ${folder})
    get_source_file_property(language ${source} TARGET_DIRECTORY ${target} LANGUAGE)
    if(language STREQUAL CXX OR options MATCHES "-x[ ;]?c\\+\\+|/TP")
      set(${result} ON PARENT_SCOPE)
    endif()
  endforeach()
endfunction()

if(NOT DEFINED EXECUTORS_LUA_IS_CXX)
  executors_detect_cxx_lua(EXECUTORS_LUA_IS_CXX)
endif()

if(EXECUTORS_LUA_IS_CXX)
  enable_language(CXX)
  set(bridge ${PROJECT_BINARY_DIR}/bridge/executors_lua_bridge)
  add_custom_command(OUTPUT ${bridge}.h ${bridge}.cpp VERBATIM
    COMMAND ${CMAKE_COMMAND} -DOUTPUT=${bridge}
      "-DFOLDERS=$<TARGET_PROPERTY:executors::lua,INTERFACE_INCLUDE_DIRECTORIES>"
      -P ${CMAKE_CURRENT_LIST_DIR}/write-bridge.cmake
    DEPENDS ${CMAKE_CURRENT_LIST_DIR}/write-bridge.cmake)
  add_custom_target(executors-bridge DEPENDS ${bridge}.h ${bridge}.cpp)
endif()

function(executors_bridge_if_needed name)
  if(EXECUTORS_LUA_IS_CXX)
    add_dependencies(${name} executors-bridge)
    target_sources(${name} PRIVATE ${bridge}.h ${bridge}.cpp)
    target_include_directories(${name} PRIVATE ${PROJECT_BINARY_DIR}/bridge)
    target_compile_definitions(${name} PRIVATE EXECUTORS_LUA_BRIDGE)
    set_target_properties(${name} PROPERTIES CXX_VISIBILITY_PRESET hidden)
  endif()
endfunction()

# Finds what the library needs, both for its own build and for find_package. The target
# executors::lua stands for EXECUTORS_LUA_TARGET; else for a library target with one of Lua's usual
# names; else for what CMake's FindLua finds.

# Inside find_package(executors), a package that is missing only makes executors missing too.
include(CMakeFindDependencyMacro)
if(CMAKE_FIND_PACKAGE_NAME STREQUAL executors)
  set(executors_required)
else()
  set(executors_required REQUIRED)
endif()

if(UNIX AND NOT EMSCRIPTEN)
  find_dependency(Threads ${executors_required})
endif()
if(TARGET executors::lua)
  return()
endif()

foreach(executors_candidate Lua::Lua lua::lua lua Lua liblua lua_static lua54 lua55)
  if(NOT EXECUTORS_LUA_TARGET AND TARGET ${executors_candidate})
    get_target_property(executors_candidate_type ${executors_candidate} TYPE)
    if(executors_candidate_type MATCHES LIBRARY)
      set(EXECUTORS_LUA_TARGET ${executors_candidate})
    endif()
  endif()
endforeach()

if(NOT EXECUTORS_LUA_TARGET)
  find_dependency(Lua 5.4 ${executors_required})
endif()

add_library(executors::lua INTERFACE IMPORTED GLOBAL)
if(NOT EXECUTORS_LUA_TARGET)
  target_include_directories(executors::lua INTERFACE ${LUA_INCLUDE_DIR})
  target_link_libraries(executors::lua INTERFACE ${LUA_LIBRARIES})
elseif(TARGET ${EXECUTORS_LUA_TARGET})
  target_link_libraries(executors::lua INTERFACE ${EXECUTORS_LUA_TARGET})
else()
  message(FATAL_ERROR "EXECUTORS_LUA_TARGET is '${EXECUTORS_LUA_TARGET}', but there is no such "
    "target yet: make Lua's target before adding executors")
endif()

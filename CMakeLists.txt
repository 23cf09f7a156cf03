cmake_minimum_required(VERSION 3.18...3.31)
file(STRINGS src/executors.h version REGEX "^#define EXECUTORS_VERSION_")
list(TRANSFORM version REPLACE ".* " "")
list(JOIN version . version)
project(executors VERSION ${version} LANGUAGES C)

string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" is_top_level)
option(EXECUTORS_SHARED "Build a shared library, and not a static one" OFF)
option(EXECUTORS_MODULE "Also build the module that a Lua interpreter loads" ${is_top_level})
option(EXECUTORS_INSTALL "Install the library and its package for find_package" ${is_top_level})

include(GNUInstallDirs)
include(src/cmake/executors-lua.cmake)
include(src/cmake/bridge.cmake)

# Each library is one source, which includes the others that it needs.
function(executors_add_library name kind source)
  add_library(${name} ${kind} ${source})
  set_target_properties(${name} PROPERTIES
    C_STANDARD 11 C_STANDARD_REQUIRED ON POSITION_INDEPENDENT_CODE ON)
  target_include_directories(${name} PRIVATE src)
  # -fexceptions lets the errors of a Lua that is compiled as C++ pass through.
  target_compile_options(${name} PRIVATE $<$<COMPILE_LANG_AND_ID:C,MSVC>:/experimental:c11atomics>
    $<$<NOT:$<BOOL:${MSVC}>>:-fexceptions>)
  if(UNIX AND NOT EMSCRIPTEN)
    target_link_libraries(${name} PRIVATE Threads::Threads m ${CMAKE_DL_LIBS})
  endif()

  # A shared library uses its host's Lua, so that there is never a second copy. A DLL cannot.
  if(kind STREQUAL STATIC OR WIN32)
    target_link_libraries(${name} PUBLIC executors::lua)
  else()
    target_link_libraries(${name} INTERFACE executors::lua)
    target_include_directories(${name} SYSTEM PRIVATE
      $<TARGET_PROPERTY:executors::lua,INTERFACE_INCLUDE_DIRECTORIES>)
    target_compile_definitions(${name} PRIVATE
      $<TARGET_PROPERTY:executors::lua,INTERFACE_COMPILE_DEFINITIONS>)
    target_link_options(${name} PRIVATE
      "$<$<PLATFORM_ID:Darwin,iOS>:SHELL:-undefined dynamic_lookup>")
  endif()
  if(NOT kind STREQUAL STATIC)
    target_compile_definitions(${name} PRIVATE EXECUTORS_BUILD_DLL)
  endif()
  executors_bridge_if_needed(${name})
endfunction()

if(EXECUTORS_SHARED)
  executors_add_library(executors SHARED src/executors.c)
  # The number of the binary interface, which only grows and so has never changed.
  set_target_properties(executors PROPERTIES SOVERSION 1)
else()
  executors_add_library(executors STATIC src/executors.c)
endif()
add_library(executors::executors ALIAS executors)

# A copy, so that a host sees none of the library's other headers.
configure_file(src/executors.h include/executors.h COPYONLY)
target_include_directories(executors INTERFACE $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

if(EXECUTORS_MODULE)
  executors_add_library(executors-module MODULE src/executors.c)
  set_target_properties(executors-module PROPERTIES
    PREFIX "" OUTPUT_NAME executors ARCHIVE_OUTPUT_DIRECTORY module LIBRARY_OUTPUT_DIRECTORY module)
  executors_add_library(executors-lab-module MODULE src/lab/module.c)
  set_target_properties(executors-lab-module PROPERTIES PREFIX "" OUTPUT_NAME simulator
    ARCHIVE_OUTPUT_DIRECTORY module LIBRARY_OUTPUT_DIRECTORY module/executors/lab)
endif()

if(EXECUTORS_INSTALL)
  include(CMakePackageConfigHelpers)
  set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/executors)
  write_basic_package_version_file(executors-config-version.cmake COMPATIBILITY AnyNewerVersion)
  install(TARGETS executors EXPORT executors-targets)
  install(EXPORT executors-targets NAMESPACE executors:: DESTINATION ${package_dir})
  install(FILES src/executors.h TYPE INCLUDE)
  install(FILES src/cmake/executors-config.cmake src/cmake/executors-lua.cmake
    ${PROJECT_BINARY_DIR}/executors-config-version.cmake DESTINATION ${package_dir})
  if(EXECUTORS_MODULE AND LUA_VERSION_STRING)
    set(module_dir lib/lua/${LUA_VERSION_MAJOR}.${LUA_VERSION_MINOR})
    install(TARGETS executors-module DESTINATION ${module_dir})
    install(FILES lua/executors/copas.lua lua/executors/cqueues.lua lua/executors/luv.lua
      DESTINATION share/lua/${LUA_VERSION_MAJOR}.${LUA_VERSION_MINOR}/executors)
    install(TARGETS executors-lab-module DESTINATION ${module_dir}/executors/lab)
  endif()
endif()

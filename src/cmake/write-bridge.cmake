# Writes OUTPUT.cpp, which keeps the address of each of Lua's functions in a variable that C can
# name, and OUTPUT.h, whose macros turn the declarations in Lua's headers into those variables'.
# A luaopen function gets a wrapper instead, since its address must be a constant.

find_path(folder lauxlib.h PATHS ${FOLDERS} NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH)
if(NOT folder)
  message(FATAL_ERROR "Lua's target has no include directory with lauxlib.h: ${FOLDERS}")
endif()

set(c "#include <luaconf.h>\n#undef LUA_API\n#define LUA_API extern\n")
set(cxx "")
set(definitions "")
foreach(header lua.h lauxlib.h lualib.h)
  string(APPEND cxx "#include <${header}>\n")
  file(STRINGS ${folder}/${header} declarations REGEX "^LUA(|LIB|MOD)_API")
  foreach(declaration IN LISTS declarations)
    string(REGEX MATCH "lua(L|open)?_[a-z][a-z_0-9]*" name "${declaration}")
    if(name MATCHES "^luaopen_")
      string(APPEND c "#define ${name} executors_${name}\n")
      string(APPEND definitions "int executors_${name}(lua_State *L) { return ${name}(L); }\n")
    elseif(name)
      string(APPEND c "#define ${name} (*executors_${name})\n")
      string(APPEND definitions "decltype(&${name}) executors_${name} = &${name};\n")
    endif()
  endforeach()
endforeach()

file(WRITE ${OUTPUT}.h "${c}")
file(WRITE ${OUTPUT}.cpp "${cxx}\nextern \"C\" {\n${definitions}}\n")

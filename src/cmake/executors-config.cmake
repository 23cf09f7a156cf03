include("${CMAKE_CURRENT_LIST_DIR}/executors-lua.cmake")
if(TARGET executors::lua)
  include("${CMAKE_CURRENT_LIST_DIR}/executors-targets.cmake")
endif()

include("${CMAKE_CURRENT_LIST_DIR}/executors-lua.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/executors-targets.cmake")

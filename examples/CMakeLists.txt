add_executable(run_engine c/run_engine.c)
add_executable(classify cpp/classify.cpp)

foreach(example IN ITEMS run_engine classify)
  target_link_libraries(${example} PRIVATE castiron_runtime)
  castiron_set_warnings(${example})
endforeach()

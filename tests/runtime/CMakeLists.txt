castiron_test(runtime USES runtime runtime_core SOURCES
  handmade.cpp program_test.cpp)

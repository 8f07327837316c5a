castiron_component(handmade SOURCES handmade.cpp USES format runtime LIBRARIES GTest::gmock)
target_include_directories(castiron_handmade PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(castiron_handmade PRIVATE -O1)

castiron_test(runtime USES handmade runtime_core SOURCES
  allocation_test.cpp control_test.cpp cpu_count_test.cpp engine_test.cpp inputs_test.cpp kinds_test.cpp
  program_test.cpp threads_test.cpp)

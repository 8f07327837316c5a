if(CASTIRON_BUILD_COMPILER)
  castiron_test(cli SOURCES flag_values_test.cpp statistics_test.cpp USES cli_parts)
endif()

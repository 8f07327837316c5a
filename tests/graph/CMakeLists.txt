castiron_test(graph SOURCES builder_test.cpp control_flow_test.cpp verify_test.cpp USES passes)

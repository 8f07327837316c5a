castiron_component(kernel SOURCES builder.cpp ir.cpp operations.cpp state.cpp USES support)
include(${CMAKE_CURRENT_SOURCE_DIR}/math.cmake OPTIONAL)
castiron_component(writer SOURCES estimate.cpp evaluate.cpp writer.cpp USES fusion kernel math)

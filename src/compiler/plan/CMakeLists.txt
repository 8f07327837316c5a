castiron_component(plan SOURCES arena.cpp program.cpp registers.cpp variant.cpp USES writer format)

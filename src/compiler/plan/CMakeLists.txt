castiron_component(plan SOURCES arena.cpp registers.cpp variant.cpp USES writer format)

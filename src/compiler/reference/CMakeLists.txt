castiron_component(
  reference
  SOURCES elementwise.cpp inputs.cpp offsets.cpp products.cpp reductions.cpp reference.cpp views.cpp
  USES graph support)

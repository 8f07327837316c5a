include(dim.cmake)

castiron_component(
  graph
  SOURCES builder.cpp
          constants.cpp
          print.cpp
          requirements.cpp
          rewrite.cpp
          shape_arithmetic.cpp
          type_rules.cpp
          verify.cpp
  USES dim support)

castiron_component(math
  SOURCES math/apply.cpp math/convert.cpp math/division.cpp math/exponential.cpp math/logarithm.cpp
          math/power.cpp math/support.cpp math/trigonometric.cpp
  USES kernel)

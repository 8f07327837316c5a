castiron_component(dim
  SOURCES dim_bounds.cpp dim_division.cpp dim_extremum.cpp dim_polynomial.cpp dim_proof.cpp dim_recombine.cpp
          dim_shape.cpp dim_text.cpp dim_traversal.cpp
  USES support)

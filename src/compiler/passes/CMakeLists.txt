castiron_component(
  passes
  SOURCES fold_large_constants.cpp
          fold_padding.cpp
          fold_scale_and_shift.cpp
          fold_small_constants.cpp
          merge_duplicates.cpp
          pipeline.cpp
          simplify.cpp
  USES graph reference support)

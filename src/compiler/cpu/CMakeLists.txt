castiron_component(
  cpu
  SOURCES context.cpp generic.cpp loops.cpp pack.cpp prepare.cpp product.cpp product_form.cpp row_tiles.cpp
          schedule.cpp tile.cpp window.cpp winograd.cpp winograd_patches.cpp winograd_transform.cpp
  USES writer)

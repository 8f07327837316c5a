// The patches of a Winograd convolution: the way from the input to the points, and from the points to the
// result.
#pragma once

#include "compiler/cpu/context.h"
#include "compiler/cpu/winograd_transform.h"
#include "compiler/fusion/view_index.h"

namespace castiron::cpu {

// Where the transformed values of one patch lie: a vector of channels for each point.
struct PointMemory {
  Val first;
  Dim point_bytes;
};

class Patches {
 public:
  Patches(const fusion::Group& group, std::vector<WinogradAxis> axes, kernel::Type vector);

  std::span<const WinogradAxis> axes() const { return axes_; }
  Dim count() const { return product(grid_); }
  int64_t points() const { return product(point_shape_).value(); }
  int64_t outputs() const { return product(output_shape_).value(); }

  // `zeros` holds as many as the input has channels.
  void write_input(Writer& writer, const Dim& patch, const PointMemory& target, Val zeros) const;

  // The channels from `first_channel` on, `vectors` vectors of them. `spill` has room for outputs() vectors,
  // or is empty if the epilogue is to be written out for each of them.
  void write_output(Writer& writer, const Dim& patch, const Dim& first_channel, int vectors,
                    const PointMemory& source, Val spill) const;

 private:
  // The result's index at the patch's first corner, in channel 0.
  fusion::Index corner(Writer& writer, const Dim& patch) const;

  const fusion::Group* group_;
  std::vector<WinogradAxis> axes_;
  kernel::Type vector_;
  Shape grid_;  // [batch, patches along each axis...]
  Shape point_shape_;
  Shape output_shape_;
};

}  // namespace castiron::cpu

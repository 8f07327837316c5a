#include "runtime/signature.h"

namespace castiron::runtime {

Signature::Signature(const flatbuffers::Vector<flatbuffers::Offset<format::TensorSpec>>& parts) {
  for (const format::TensorSpec* part : parts) {
    std::vector<int64_t>& shape = shapes_.emplace_back();
    std::vector<const char*>& names = axis_names_.emplace_back();
    for (const format::Axis* axis : *part->shape()) {
      shape.push_back(axis->size());
      names.push_back(axis->size() < 0 && axis->name() != nullptr ? axis->name()->c_str() : "");
    }
    parts_.push_back({.name = part->name()->c_str(),
                      .dtype = part->dtype(),
                      .rank = shape.size(),
                      .shape = shape.data(),
                      .axis_names = names.data(),
                      .has_default = part->default_weight() >= 0});
    if (part->part() == format::Part::Presence || part->part() == format::Part::Elements) continue;

    castiron_tensor_spec& spec = specs_.emplace_back(parts_.back());
    if (part->part() == format::Part::Shapes) {
      spec = {.name = spec.name, .dtype = parts_[parts_.size() - 2].dtype, .kind = CASTIRON_SEQUENCE};
    }
    spec.optional = parts.Get(static_cast<uint32_t>(first_parts_.back()))->part() == format::Part::Presence;
    first_parts_.push_back(parts_.size());
  }
}

}  // namespace castiron::runtime

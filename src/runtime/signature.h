// An engine's inputs or outputs, as the C API shows them.
#pragma once

#include <cstdint>
#include <vector>

#include "castiron/runtime.h"
#include "format/engine_generated.h"

namespace castiron::runtime {

// Names point into the engine's metadata, which must outlive it.
class Signature {
 public:
  explicit Signature(const flatbuffers::Vector<flatbuffers::Offset<format::TensorSpec>>& specs) {
    for (const format::TensorSpec* spec : specs) {
      std::vector<int64_t>& shape = shapes_.emplace_back();
      std::vector<const char*>& names = axis_names_.emplace_back();
      for (const format::Axis* axis : *spec->shape()) {
        shape.push_back(axis->size());
        names.push_back(axis->size() < 0 && axis->name() != nullptr ? axis->name()->c_str() : "");
      }
      specs_.push_back({spec->name()->c_str(), spec->dtype(), shape.size(), shape.data(), names.data(),
                        spec->default_weight() >= 0});
    }
  }

  Signature(const Signature&) = delete;
  Signature& operator=(const Signature&) = delete;

  const std::vector<castiron_tensor_spec>& specs() const { return specs_; }

 private:
  std::vector<castiron_tensor_spec> specs_;
  std::vector<std::vector<int64_t>> shapes_;
  std::vector<std::vector<const char*>> axis_names_;
};

}  // namespace castiron::runtime

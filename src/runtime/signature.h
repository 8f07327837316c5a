// An engine's inputs or outputs, as the C API shows them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "castiron/runtime.h"
#include "format/engine_generated.h"

namespace castiron::runtime {

// The user sees one spec for each name, and a program one tensor for each of its parts. Names point into the
// engine's metadata, which must outlive the signature.
class Signature {
 public:
  explicit Signature(const flatbuffers::Vector<flatbuffers::Offset<format::TensorSpec>>& parts);
  Signature(const Signature&) = delete;
  Signature& operator=(const Signature&) = delete;

  const std::vector<castiron_tensor_spec>& specs() const { return specs_; }
  const std::vector<castiron_tensor_spec>& parts() const { return parts_; }

  // A spec's parts reach from its first to the next spec's first.
  size_t first_part(size_t spec) const { return first_parts_[spec]; }
  // The Tensor or the Elements, which the Shapes follow.
  size_t main_part(size_t spec) const { return first_parts_[spec] + (specs_[spec].optional ? 1 : 0); }

 private:
  std::vector<castiron_tensor_spec> specs_;
  std::vector<castiron_tensor_spec> parts_;
  std::vector<size_t> first_parts_ = {0};
  std::vector<std::vector<int64_t>> shapes_;
  std::vector<std::vector<const char*>> axis_names_;
};

}  // namespace castiron::runtime

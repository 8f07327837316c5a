// Holds a call's inputs against the model's, and puts them in its order.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "castiron/runtime.h"
#include "runtime/engine.h"
#include "runtime/registers.h"

namespace castiron::runtime {

class InputBinder {
 public:
  InputBinder(const Engine& engine, const LoadedVariant& loaded);

  // Throws unless each input fits on its own. At unchanged shapes it allocates nothing.
  void bind(std::span<const castiron_input> inputs);
  // Throws unless axes of the same name have the same size.
  void check_agreement() const;

  const std::vector<Shape>& shapes() const { return shapes_; }
  const std::vector<const std::byte*>& data() const { return data_; }

 private:
  size_t find(const char* name, size_t position) const;
  void bind_given(size_t index, const castiron_input& input);
  void bind_defaults();

  const Engine& engine_;
  const LoadedVariant& loaded_;
  std::vector<size_t> element_bytes_;
  std::vector<Shape> shapes_;
  std::vector<const std::byte*> data_;  // null until an input is bound
  std::vector<std::vector<std::byte>> aligned_copies_;
};

}  // namespace castiron::runtime

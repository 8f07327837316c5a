// The runtime in terms of the CLI's tensors and options.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "castiron/runtime.hpp"
#include "cli/options.h"
#include "support/tensor.h"

namespace castiron::cli {

runtime::Runner create_runner(const runtime::Engine& engine, const Options& options);

// Views of `tensors`, which must outlive them.
std::vector<runtime::Input> lend(std::span<const NamedTensor> tensors);

std::vector<NamedTensor> run(runtime::Runner& runner, std::span<const NamedTensor> inputs);

std::vector<AxisSpec> axes_of(const runtime::TensorSpec& spec);

// "[batch, 3, 224, 224]"
std::string shape_text(std::span<const AxisSpec> axes);

// "float32 [1, 1000]"
std::string type_text(const Tensor& tensor);

std::string element_text(const Tensor& tensor, int64_t index);

}  // namespace castiron::cli

// Single tensors in ONNX's format, as in the .pb files of its test data.
#pragma once

#include <filesystem>

#include "support/tensor.h"

namespace castiron::onnx {

// The name is empty if the file gives none.
NamedTensor read_tensor_file(const std::filesystem::path& path);

}  // namespace castiron::onnx

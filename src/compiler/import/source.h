// Where a model comes from, and what is known of it before it is compiled.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

namespace castiron {

struct ModelSource {
  std::filesystem::path path;
  // A model in memory, in place of the file; the caller keeps it alive during the call.
  std::optional<std::span<const std::byte>> bytes;
};

// A fixed size, or the name of a free one.
using AxisSpec = std::variant<int64_t, std::string>;

struct ShapeOverride {
  std::string input;
  std::vector<AxisSpec> shape;
};

struct ModelSummary {
  struct Port {
    std::string name;
    std::string dtype;
    std::optional<std::vector<AxisSpec>> shape;  // absent if the file gives no rank
  };
  struct OperatorUse {
    std::string name;
    int64_t count = 0;
    bool supported = false;
  };

  std::string format;  // "ONNX, opset 18"
  std::string producer;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<OperatorUse> operators;  // the most used first
  int64_t parameters = 0;
  int64_t weight_bytes = 0;
};

}  // namespace castiron

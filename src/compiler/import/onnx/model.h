// An ONNX file as it is written, before it is given any meaning. Names and elements view the file's bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/import/source.h"

namespace castiron::onnx {

struct SourceFile {
  static SourceFile open(const std::filesystem::path& path);

  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;
  std::filesystem::path path;  // empty for bytes in memory
  std::string subject;         // how messages name it
};

// Where a tensor lies in another file. The numbers are text, as in the model.
struct ExternalPlace {
  std::string_view location;
  std::string_view offset;
  std::string_view length;
};

struct StoredTensor {
  std::string_view name;
  int64_t element_type = 0;
  std::vector<int64_t> shape;
  // The elements are in one of these. The pieces, end to end, are little-endian.
  std::vector<std::span<const std::byte>> pieces;
  std::vector<int64_t> integers;
  std::optional<ExternalPlace> external;
};

struct Graph;

struct Attribute {
  // The numbers are ONNX's.
  enum class Kind : uint8_t { Other, Real, Integer, String, Tensor, Graph, Reals, Integers };

  std::string_view name;
  Kind kind = Kind::Other;
  float real = 0;
  int64_t integer = 0;
  std::string_view string;
  std::vector<float> reals;
  std::vector<int64_t> integers;
  std::vector<StoredTensor> tensors;
  std::vector<Graph> graphs;
};

struct Node {
  std::string_view name;
  std::string_view domain;  // empty for the standard one
  std::string_view op_type;
  // An empty name leaves out an optional input or output.
  std::vector<std::string_view> inputs;
  std::vector<std::string_view> outputs;
  std::vector<Attribute> attributes;

  // Its name, or else its first output's.
  std::string_view layer_name() const;
  // "Conv", "com.microsoft.FusedConv"
  std::string operator_name() const;
};

// An input or output of a graph.
struct Port {
  std::string_view name;
  std::string_view container;  // empty for a tensor; else "sequence", "map", "optional"...
  int64_t element_type = 0;
  std::optional<std::vector<AxisSpec>> shape;  // a free axis without a name has an empty one
};

struct Graph {
  std::vector<Node> nodes;
  std::vector<StoredTensor> initializers;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  bool has_sparse_initializers = false;
};

struct Model {
  std::string_view producer;
  std::string_view producer_version;
  int64_t opset = 0;  // of the standard domain; 0 if the model uses only others
  Graph graph;
};

// These throw an Error if the file is cut short, damaged or of another schema.
Model read_model(const SourceFile& file);
StoredTensor read_stored_tensor(const SourceFile& file);

// The nodes of a graph and of the graphs inside it.
std::vector<const Node*> all_nodes(const Graph& graph);

}  // namespace castiron::onnx

// A model as typed values and primitives. Nodes never change: a pass builds a new graph.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compiler/graph/ops.h"

namespace castiron::graph {

struct TensorType {
  DType dtype;
  Shape shape;

  friend bool operator==(const TensorType&, const TensorType&) = default;
};

struct Node;

// One result of a node; valid for as long as its graph.
class Value {
 public:
  Value() = default;
  explicit Value(const Node* node, int result = 0) : node_(node), result_(result) {}

  explicit operator bool() const { return node_ != nullptr; }
  const Node& node() const { return *node_; }
  int result() const { return result_; }

  const TensorType& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int rank() const { return static_cast<int>(shape().size()); }
  // A negative axis counts from the end.
  const Dim& dim(int axis) const { return shape().at(axis < 0 ? axis + rank() : axis); }

  // The primitive that made it, if that is a T.
  template <typename T>
  const T* as() const;
  Value operand(int position) const;

  friend bool operator==(const Value&, const Value&) = default;
  // By position in the graph, so that maps of values iterate the same way in every run.
  friend bool operator<(const Value& a, const Value& b);

 private:
  const Node* node_ = nullptr;
  int result_ = 0;
};

struct Node {
  int id;  // its position in Graph::nodes
  Op op;
  std::vector<Value> operands;
  std::vector<TensorType> results;
  std::string layer;  // the user's name for the layer that it came from
};

// A need that could not be proved, and so is tested at run time, as soon as its symbols are defined.
struct Check {
  Dim condition;  // holds when it is not negative
  std::string layer;
  // The message is pieces[0], values[0], pieces[1], and so on.
  std::vector<std::string> pieces;
  std::vector<Dim> values;
};

// A model's input or output that is a sequence or an optional is several consecutive tensors of the same
// name: Presence if it is optional, then either Tensor, or Elements and Shapes. The runtime joins and splits
// them.
enum class Part : uint8_t {
  Tensor,
  Presence,  // a bool scalar; if it is false, the other parts mean nothing (an input's are zeros, free sizes
             // 0)
  Elements,  // of all the tensors in a sequence, one after the other: [total]
  Shapes,    // int64 [length, 1 + kMaxSequenceRank]: each tensor's rank, then its sizes, then ones
};

inline constexpr int kMaxSequenceRank = 8;

struct GraphInput {
  std::string name;
  Value value;  // each size is a constant or a single symbol
  std::optional<Tensor> default_value;
  Part part = Part::Tensor;
};

struct GraphOutput {
  std::string name;
  Value value;
  Part part = Part::Tensor;
};

struct Graph {
  std::vector<std::unique_ptr<const Node>> nodes;  // operands come before their users
  std::vector<GraphInput> inputs;
  std::vector<GraphOutput> outputs;
  std::vector<Check> checks;
  // Inputs of the model's file that were read as constants.
  std::vector<std::string> frozen_inputs;
};

// The symbols that a ReadSize, If or While defines for the nodes after it, each once.
std::vector<std::string> defined_symbols(const Node& node);

// The sizes in a primitive's attributes, without those of its inner graphs.
std::vector<Dim> attribute_sizes(const Op& op);

// The branches of an If, or the body of a While.
std::vector<const Graph*> inner_graphs(const Op& op);

inline const TensorType& Value::type() const { return node_->results[result_]; }
inline Value Value::operand(int position) const { return node_->operands.at(position); }

template <typename T>
const T* Value::as() const {
  return std::get_if<T>(&node_->op);
}

inline bool operator<(const Value& a, const Value& b) {
  return a.node_->id != b.node_->id ? a.node_->id < b.node_->id : a.result_ < b.result_;
}

}  // namespace castiron::graph

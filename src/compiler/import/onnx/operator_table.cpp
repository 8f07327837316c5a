#include "compiler/import/onnx/operator_table.h"

#include <iterator>
#include <map>
#include <string>

#include "support/error.h"

namespace castiron::onnx {
namespace {

// By name, and then by first opset.
using Table = std::map<std::string_view, std::map<int64_t, const Operator*>>;

const Table& table() {
  static const Table rows = [] {
    Table all;
    for (const Operators family :
         {activation_operators(), attention_operators(), conversion_operators(), elementwise_operators(),
          indexing_operators(), loss_operators(), microsoft_operators(), ngram_operators(), norm_operators(),
          product_operators(), reduction_operators(), resize_operators(), sampling_operators(),
          scatter_operators(), selection_operators(), signal_operators(), source_operators(),
          view_operators(), window_operators()}) {
      for (const Operator& row : family) {
        ensure(all[row.name].emplace(row.since, &row).second, "{} has two rows for opset {}", row.name,
               row.since);
      }
    }
    return all;
  }();
  return rows;
}

std::string describe_use(const std::vector<const Node*>& nodes, int64_t opset) {
  const Node& first = *nodes.front();
  std::string line = text("{} in layer {}", printable(first.operator_name()), in_quotes(first.layer_name()));
  if (nodes.size() > 1) line += text(" and {} more", nodes.size() - 1);
  if (first.domain.empty() && table().contains(first.op_type)) {
    line += text(" (supported from opset {}, but the model has opset {})",
                 table().at(first.op_type).begin()->first, opset);
  }
  return line;
}

}  // namespace

const Operator* find_operator(const Node& node, int64_t opset) {
  return find_operator(node.operator_name(), opset);
}

const Operator* find_operator(std::string_view name, int64_t opset) {
  const auto versions = table().find(name);
  if (versions == table().end() || opset > kNewestOpset) return nullptr;
  const auto later = versions->second.upper_bound(opset);
  return later == versions->second.begin() ? nullptr : std::prev(later)->second;
}

void require_supported_operators(const Model& model) {
  if (model.opset > kNewestOpset) {
    throw Error(
        ErrorKind::Unsupported,
        text("the model has opset {}, but the newest that castiron knows is {}", model.opset, kNewestOpset),
        text("export it with opset {} or lower, or upgrade castiron", kNewestOpset));
  }
  std::map<std::string, std::vector<const Node*>> unsupported;
  for (const Node* node : all_nodes(model.graph)) {
    if (find_operator(*node, model.opset) == nullptr) unsupported[node->operator_name()].push_back(node);
  }
  if (unsupported.empty()) return;
  std::string message = unsupported.size() == 1
                            ? "the model uses an unsupported operator:"
                            : text("the model uses {} unsupported operators:", unsupported.size());
  for (const auto& [name, nodes] : unsupported) message += "\n  " + describe_use(nodes, model.opset);
  throw Error(ErrorKind::Unsupported, message,
              "export the model without these layers; docs/operators.md lists the supported operators");
}

std::vector<std::string_view> supported_operators() {
  std::vector<std::string_view> operators;
  for (const auto& [name, versions] : table()) operators.push_back(name);
  return operators;
}

}  // namespace castiron::onnx

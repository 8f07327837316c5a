#include <algorithm>
#include <cstring>
#include <map>

#include "compiler/graph/rewrite.h"
#include "compiler/passes/passes.h"

namespace castiron::passes {
namespace {

using namespace graph;

// Equal for equal nodes, and seldom for others.
using Key = std::vector<int64_t>;

// A few words from all over the tensor, so that weights are read in full only when they are likely equal.
void append_sample(const Tensor& tensor, Key& key) {
  constexpr size_t kSamples = 16;
  const std::span<const std::byte> bytes = tensor.bytes();
  const size_t step = std::max(bytes.size() / kSamples, sizeof(int64_t));
  for (size_t offset = 0; offset < bytes.size(); offset += step) {
    std::memcpy(&key.emplace_back(), &bytes[offset], std::min(sizeof(int64_t), bytes.size() - offset));
  }
}

Key key_of(const Node& node, const std::vector<Value>& operands) {
  Key key = {static_cast<int64_t>(node.op.index())};
  for (const Value& operand : operands) key.insert(key.end(), {operand.node().id, operand.result()});
  for (const Dim& size : node.results.front().shape) key.push_back(size.offset());
  if (const auto* constant = std::get_if<Constant>(&node.op)) append_sample(constant->value, key);
  return key;
}

// A node of one graph is of no use in another, so each has its own rule.
Rewriter::Rule make_rule(const Graph& /*graph*/) {
  return [seen = std::map<Key, std::vector<const Node*>>()](Rewriter& rewriter, const Node& node) mutable {
    std::vector<const Node*>& candidates = seen[key_of(node, rewriter.operands(node))];
    for (const Node* earlier : candidates) {
      if (earlier->results == node.results && earlier->op == node.op)
        return rewriter.named("reuse_earlier", rewriter.translated(Value(earlier)));
    }
    candidates.push_back(&node);
    return Value();
  };
}

}  // namespace

Graph merge_duplicates(const Graph& graph, RewriteLog& log) {
  return rewrite_each(graph, make_rule, {}, &log);
}

}  // namespace castiron::passes

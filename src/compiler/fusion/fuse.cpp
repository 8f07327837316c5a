#include <algorithm>
#include <set>

#include "compiler/fusion/group.h"
#include "compiler/fusion/in_place.h"
#include "compiler/fusion/partition.h"
#include "compiler/fusion/view_index.h"
#include "support/error.h"

namespace castiron::fusion {

using graph::Value;

namespace {

bool wants_channels_last(Value anchor) {
  if (anchor.as<graph::Conv>() != nullptr) return !is_thin_convolution(anchor);
  return anchor.as<graph::WindowReduce>() != nullptr;
}

Dim bytes_of(Value value) { return product(value.shape()) * dtype_bytes(value.dtype()); }

class Fuser {
 public:
  Fuser(const graph::Graph& graph, int opt_level)
      : partition_(partition(graph, opt_level)), orders_(graph.nodes.size()) {
    for (size_t position = 0; position < graph.outputs.size(); ++position) {
      outputs_[graph.outputs[position].value].push_back(static_cast<int>(position));
    }
    for (const auto& node : graph.nodes) {
      const Value value(node.get());
      if (wants_channels_last(value)) wanted_channels_last_.insert(value.operand(0));
    }
    for (const auto& node : graph.nodes) visit(Value(node.get()));
  }

  Fused take() { return std::move(fused_); }

 private:
  void visit(Value value) {
    const int id = value.node().id;
    const Value anchor = partition_.anchor[id];
    const bool order_is_fixed = anchor && reads_strided_operands(anchor.node());
    orders_[id] =
        natural_order(order_is_fixed ? anchor : value, [&](Value other) { return orders_[other.node().id]; });
    if (!partition_.stored[id]) return;

    std::vector<int> outputs = outputs_.contains(value) ? outputs_.at(value) : std::vector<int>{};
    if (const auto* input = value.as<graph::Input>()) {
      homes_[value] =
          allocate(value, row_major(value.rank()), {.storage = Storage::Input, .position = input->position});
    } else if (const auto* constant = value.as<graph::Constant>()) {
      homes_[value] = allocate(value, row_major(value.rank()),
                               {.storage = Storage::Constant, .constant = constant->value});
    } else {
      if (!order_is_fixed && !outputs.empty()) {
        orders_[id] = row_major(value.rank());
      } else if (!order_is_fixed && wanted_channels_last_.contains(value)) {
        orders_[id] = channels_last(value.rank());
      }
      const AxisOrder order = orders_[id].value_or(row_major(value.rank()));
      Buffer buffer{Storage::Temporary};
      if (!outputs.empty() &&
          dense_strides(value.shape(), order) == dense_strides(value.shape(), row_major(value.rank()))) {
        buffer = {.storage = Storage::Output, .position = outputs.back()};
        outputs.pop_back();
      }
      View home = add_group(value, anchor, order, std::move(buffer));
      homes_[value] = std::move(home);
    }
    for (const int position : outputs) {
      add_group(value, {}, row_major(value.rank()), {.storage = Storage::Output, .position = position});
    }
  }

  View allocate(Value value, const AxisOrder& order, Buffer buffer) {
    buffer.bytes = bytes_of(value);
    fused_.buffers.push_back(std::move(buffer));
    return {static_cast<BufferId>(fused_.buffers.size()) - 1, 0, dense_strides(value.shape(), order)};
  }

  // A value that already has a home is copied from there.
  View add_group(Value result, Value anchor, const AxisOrder& order, Buffer buffer) {
    Group group{.result = result, .order = order, .anchor = anchor};
    if (anchor && reads_strided_operands(anchor.node())) {
      for (const Value operand : anchor.node().operands) {
        group.operands.push_back(
            operand_view(operand, group.operands.empty() && wants_channels_last(anchor)));
      }
    }
    collect_members(group);
    group.output = allocate(result, order, std::move(buffer));
    fused_.groups.push_back(std::move(group));
    return fused_.groups.back().output;
  }

  View operand_view(Value operand, bool needs_channels_last) {
    Value base = operand;
    while (!homes_.contains(base)) base = base.operand(0);
    const std::optional<View> view = strided_view(operand, base, homes_.at(base));
    if (view && (!needs_channels_last || view->strides[1] == 1 || operand.dim(1) == 1)) return *view;

    const AxisOrder order = needs_channels_last ? channels_last(operand.rank()) : row_major(operand.rank());
    const auto [copy, is_new] = copies_.try_emplace({operand, order});
    if (is_new) {
      const bool is_weight = fused_.buffers[homes_.at(base).buffer].storage == Storage::Constant &&
                             bytes_of(operand) == bytes_of(base) && !needs_channels_last;
      copy->second = add_group(operand, {}, order, {is_weight ? Storage::Derived : Storage::Temporary});
    }
    return copy->second;
  }

  void collect_members(Group& group) const {
    std::set<Value> members;
    std::vector<Value> pending = {group.result};
    while (!pending.empty()) {
      const Value value = pending.back();
      pending.pop_back();
      if (const auto home = homes_.find(value); home != homes_.end()) {
        group.sources.insert(*home);
      } else if (members.insert(value).second && !reads_strided_operands(value.node())) {
        pending.insert(pending.end(), value.node().operands.begin(), value.node().operands.end());
      }
    }
    group.members.assign(members.begin(), members.end());

    const auto name_layer = [&](Value value) {
      const std::string& layer = value.node().layer;
      if (!layer.empty() && std::ranges::find(group.layers, layer) == group.layers.end())
        group.layers.push_back(layer);
    };
    if (group.anchor) name_layer(group.anchor);
    for (const Value member : group.members) {
      // Constants are shared between layers, so their names would mislead.
      if (!view_base(member).node().operands.empty()) name_layer(member);
    }
    name_layer(group.result);
  }

  Partition partition_;
  std::vector<std::optional<AxisOrder>> orders_;
  std::map<Value, std::vector<int>> outputs_;
  std::set<Value> wanted_channels_last_;
  std::map<Value, View> homes_;
  std::map<std::pair<Value, AxisOrder>, View> copies_;
  Fused fused_;
};

}  // namespace

bool is_depthwise_convolution(Value conv) {
  const int64_t groups = conv.as<graph::Conv>()->groups;
  return groups > 1 && conv.dim(1) == groups && conv.operand(0).dim(1) == groups;
}

bool is_thin_convolution(Value conv) {
  return !is_depthwise_convolution(conv) && conv.operand(1).dim(1).value() < 8;
}

Fused fuse(const graph::Graph& graph, int opt_level) {
  Fused fused = Fuser(graph, opt_level).take();
  if (opt_level >= 3) write_in_place(fused);
  return fused;
}

}  // namespace castiron::fusion

#include "compiler/fusion/inner_graphs.h"

#include <algorithm>

#include "support/text.h"

namespace castiron::fusion {
namespace {

using graph::Value;

class Layout {
 public:
  Layout(Fused& fused, const graph::Node& node, const std::vector<View>& results, const FuseInner& fuse_inner)
      : fused_(fused),
        node_(node),
        results_(results),
        fuse_inner_(fuse_inner),
        symbols_(graph::defined_symbols(node)) {}

  void branches(const graph::If& op, const std::vector<View>& operands) {
    add(BeginIf{op.condition});
    branch(*op.then, operands);
    add(Else{});
    branch(*op.otherwise, operands);
    add(EndIf{});
  }

  void loop(const graph::While& op, std::vector<View> inputs) {
    const Dim iteration = Dim::symbol(op.iteration);
    Assign start{{{op.iteration, 0}}};
    for (int i = 0; i < op.carried; ++i) {
      hand_over(inputs[i].buffer, node_.operands[i], i, start);
      inputs[i] = results_[i];
    }
    for (size_t i = op.carried; i < results_.size(); ++i) {
      // Copying nothing gives the joined result its memory before the loop, which may never run.
      add(Copy{results_[i].buffer, results_[i].buffer, 0, 0});
      assign(node_.results[i].shape[0], 0, start);
    }
    add(std::move(start));

    add(BeginLoop{});
    if (op.limit) add(LeaveUnless{*op.limit - iteration});
    if (op.conditional) leave_unless_set(results_.front().buffer, op.iteration);
    const std::vector<BufferId> outputs = fuse_inner_(*op.body, inputs);
    Assign next{{{op.iteration, iteration + 1}}};
    for (int i = 0; i < std::ssize(outputs); ++i) {
      const Value output = op.body->outputs[i].value;
      if (i < op.carried) {
        hand_over(outputs[i], output, i, next);
        continue;
      }
      const Dim& total = node_.results[i].shape[0];
      const Dim before = is_own_symbol(total) ? total : iteration * output.dim(0);
      const Dim row_bytes = product(std::span(output.shape()).subspan(1)) * dtype_bytes(output.dtype());
      add(Copy{outputs[i], results_[i].buffer, bytes_of(output), before * row_bytes});
      assign(total, before + output.dim(0), next);
    }
    add(std::move(next));
    add(EndLoop{});
  }

 private:
  void add(Control control) { fused_.items.emplace_back(std::move(control)); }

  bool is_own_symbol(const Dim& size) const {
    const Atom* atom = size.as_atom();
    return atom != nullptr && atom->kind == Atom::Kind::Symbol &&
           std::ranges::count(symbols_, atom->name) != 0;
  }

  void assign(const Dim& size, const Dim& value, Assign& all) const {
    if (is_own_symbol(size)) all.values.emplace_back(size.as_atom()->name, value);
  }

  // Sizes change only after all the copies, which are measured by the old ones.
  void hand_over(BufferId source, Value value, int result, Assign& sizes) {
    add(Copy{source, results_[result].buffer, bytes_of(value), 0});
    for (int axis = 0; axis < value.rank(); ++axis)
      assign(node_.results[result].shape[axis], value.dim(axis), sizes);
  }

  void branch(const graph::Graph& graph, const std::vector<View>& inputs) {
    const std::vector<BufferId> outputs = fuse_inner_(graph, inputs);
    Assign sizes;
    for (int i = 0; i < std::ssize(outputs); ++i) hand_over(outputs[i], graph.outputs[i].value, i, sizes);
    add(std::move(sizes));
  }

  void leave_unless_set(BufferId flag, const std::string& loop_name) {
    const std::string symbol = text("{} goes on", loop_name);
    add(Read{symbol, flag, 0, true});
    add(LeaveUnless{Dim::symbol(symbol)});
  }

  Fused& fused_;
  const graph::Node& node_;
  const std::vector<View>& results_;
  const FuseInner& fuse_inner_;
  std::vector<std::string> symbols_;
};

}  // namespace

void lay_out_control(Fused& fused, const graph::Node& node, const std::vector<View>& operands,
                     const std::vector<View>& results, const FuseInner& fuse_inner) {
  Layout layout(fused, node, results, fuse_inner);
  if (const auto* branches = std::get_if<graph::If>(&node.op)) {
    layout.branches(*branches, operands);
  } else {
    layout.loop(std::get<graph::While>(node.op), operands);
  }
}

}  // namespace castiron::fusion

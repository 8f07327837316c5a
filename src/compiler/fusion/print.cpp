#include "compiler/graph/print.h"

#include "compiler/fusion/group.h"
#include "support/text.h"

namespace castiron::fusion {
namespace {

std::string view_text(const View& view) {
  return text("buffer {} + {}, strides {}", view.buffer, printable(view.offset.to_string()),
              printable(shape_text(view.strides)));
}

}  // namespace

std::string to_text(const Fused& fused) {
  std::string result;
  for (const Group& group : fused.groups) {
    result += text("group {}\n", in_quotes(join(group.layers)));
    for (const View& view : group.operands) result += text("  operand {}\n", view_text(view));
    for (const auto& [value, view] : group.sources)
      result += text("  %{} = load {}\n", value.node().id, view_text(view));
    for (const graph::Value member : group.members) {
      result += text("  %{} = {}\n", member.node().id, graph::describe(member.node()));
    }
    result += text("  store %{} to {}\n\n", group.result.node().id, view_text(group.output));
  }
  return result;
}

}  // namespace castiron::fusion

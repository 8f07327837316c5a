#include "compiler/fusion/view_index.h"

#include <algorithm>
#include <string>

#include "support/error.h"

namespace castiron::fusion {

using graph::Value;

namespace {

Index reshaped_index(const Index& index, const Shape& from, const Shape& to) {
  // Axes that both shapes share at either end pass through, which keeps their indices free of divisions.
  const size_t common = std::min(from.size(), to.size());
  size_t lead = 0;
  while (lead < common && from[lead] == to[lead]) ++lead;
  size_t trail = 0;
  while (lead + trail < common && from[from.size() - 1 - trail] == to[to.size() - 1 - trail]) ++trail;
  const auto middle = [&](const std::vector<Dim>& all) {
    return std::span(all).subspan(lead, all.size() - lead - trail);
  };

  Index result(index.begin(), index.begin() + static_cast<ptrdiff_t>(lead));
  for (Dim& part : delinearize(recombine(linearize(middle(index), middle(from))), middle(to))) {
    result.push_back(std::move(part));
  }
  result.insert(result.end(), index.end() - static_cast<ptrdiff_t>(trail), index.end());
  return result;
}

}  // namespace

bool is_reindexing(const graph::Node& node) {
  return graph::is_any_of<graph::Reshape, graph::Transpose, graph::Broadcast, graph::Slice>(node.op);
}

Index operand_index(Value view, const Index& index) {
  const Shape& source = view.operand(0).shape();
  if (view.as<graph::Reshape>() != nullptr) return reshaped_index(index, view.shape(), source);

  Index result(index.size());
  for (size_t axis = 0; axis < index.size(); ++axis) {
    if (const auto* transpose = view.as<graph::Transpose>()) {
      result[transpose->order[axis]] = index[axis];
    } else if (const auto* slice = view.as<graph::Slice>()) {
      result[axis] = slice->start[axis] + index[axis] * slice->step[axis];
    } else if (source[axis] == view.shape()[axis]) {
      result[axis] = index[axis];
    } else {
      // A broadcast size that turns out to be 1 has stride 0.
      result[axis] = index[axis] * min(source[axis] - 1, 1);
    }
  }
  return result;
}

Value view_base(Value value) {
  while (is_reindexing(value.node())) value = value.operand(0);
  return value;
}

std::optional<View> strided_view(Value value, Value base, const View& base_view) {
  const size_t rank = value.shape().size();
  View view{base_view.buffer, 0, std::vector<Dim>(rank)};
  if (product(value.shape()) == 0) return view;

  Index probe;
  for (size_t axis = 0; axis < rank; ++axis)
    probe.push_back(Dim::index(std::to_string(axis), value.shape()[axis]));
  Index index = probe;
  for (; value != base; value = value.operand(0)) index = operand_index(value, index);
  const Dim position = recombine(base_view.position(index));

  const auto one_step_along = [&](const std::string& axis) {
    return position.substitute([&](const Atom& atom) -> std::optional<Dim> {
      if (atom.kind != Atom::Kind::Index) return std::nullopt;
      return atom.name == axis ? 1 : 0;
    });
  };
  view.offset = one_step_along("");
  for (size_t axis = 0; axis < rank; ++axis)
    view.strides[axis] = one_step_along(std::to_string(axis)) - view.offset;
  if (view.position(probe) != position) return std::nullopt;
  return view;
}

}  // namespace castiron::fusion

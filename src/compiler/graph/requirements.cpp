#include "compiler/graph/requirements.h"

#include <algorithm>
#include <utility>

namespace castiron::graph {
namespace {

Dim distance(const Dim& a, const Dim& b) { return max(a - b, b - a); }

}  // namespace

Message Message::from_values(std::string_view pattern, const std::vector<Dim>& values) {
  Message message("");
  for (const Dim& value : values) message.append_argument(pattern, value);
  message.pieces_.back() += pattern;
  return message;
}

Check Message::to_check(Dim condition, std::string layer) const {
  return {.condition = std::move(condition), .layer = std::move(layer), .pieces = pieces_, .values = values_};
}

bool Message::advance_past_placeholder(std::string_view& pattern) {
  const size_t position = pattern.find("{}");
  if (position == std::string_view::npos) return false;
  pieces_.back() += pattern.substr(0, position);
  pattern.remove_prefix(position + 2);
  return true;
}

void Message::append(const Dim& size) {
  if (size.is_constant()) {
    pieces_.back() += std::to_string(size.value());
  } else {
    values_.push_back(size);
    pieces_.emplace_back();
  }
}

void Message::append(const Shape& shape) {
  pieces_.back() += '[';
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (axis > 0) pieces_.back() += ", ";
    append(shape[axis]);
  }
  pieces_.back() += ']';
}

std::string check_message(const Check& check, const std::map<std::string, int64_t>* symbols) {
  std::string message;
  for (size_t i = 0; i < check.pieces.size(); ++i) {
    message += check.pieces[i];
    if (i >= check.values.size()) continue;
    const Dim& value = check.values[i];
    message += symbols != nullptr ? std::to_string(value.evaluate(*symbols)) : value.to_string();
  }
  return message;
}

std::string in_layer(std::string_view layer, std::string_view message) {
  return layer.empty() ? std::string(message) : text("layer {}: {}", in_quotes(layer), message);
}

bool Requirements::is_assumed(const Dim& condition) const {
  const auto found = least_offsets_.find(condition - condition.offset());
  return found != least_offsets_.end() && found->second <= condition.offset();
}

bool Requirements::holds(const Dim& condition) const {
  if (condition.is_constant()) return condition.value() >= 0;
  return is_assumed(condition) || provably_nonnegative(condition);
}

void Requirements::assume(const Dim& condition) {
  if (condition.is_constant()) return;
  int64_t& least =
      least_offsets_.try_emplace(condition - condition.offset(), condition.offset()).first->second;
  least = std::min(least, condition.offset());
}

void Requirements::require(const Dim& condition, const Message& message) {
  if (overlooks_failures_ || holds(condition)) return;
  Check check = message.to_check(condition, layer_);
  if (condition.is_constant() || provably_less(condition, 0)) fail(check_message(check));
  add_check(std::move(check));
}

void Requirements::require_equal(const Dim& a, const Dim& b, const Message& message) {
  require(a - b, message);
  require(b - a, message);
}

void Requirements::require_broadcastable(const Dim& size, const Dim& target, const Message& message) {
  if (size == target || size == 1) return;
  if (size.is_constant() || holds(size - 2)) {
    require_equal(size, target, message);
  } else {
    require(-min(distance(size, 1), distance(size, target)), message);
  }
}

void Requirements::add_check(Check check) {
  assume(check.condition);
  checks_.push_back(std::move(check));
}

Requirements Requirements::nested() const {
  Requirements inner;
  inner.layer_ = layer_;
  inner.overlooks_failures_ = overlooks_failures_;
  inner.least_offsets_ = least_offsets_;
  return inner;
}

void Requirements::fail(const std::string& message) const {
  throw Error(ErrorKind::InvalidModel, in_layer(layer_, message),
              "check the shapes and types of the model's inputs, or export the model again");
}

}  // namespace castiron::graph

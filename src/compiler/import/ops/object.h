// What passes from layer to layer: a tensor or a sequence, either of which may be optional.
#pragma once

#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "compiler/import/ops/sequence.h"

namespace castiron::ops {

class Object {
 public:
  // NOLINTBEGIN(google-explicit-constructor): a tensor or a sequence is an Object
  Object(Expr tensor) : content_(tensor) {}
  Object(Sequence sequence) : content_(std::move(sequence)) {}
  // NOLINTEND(google-explicit-constructor)

  // An optional that is empty in every run.
  static Object nothing(graph::Builder& builder);
  // The same as an optional, which is empty unless the bool scalar `presence` is true.
  Object present_if(Expr presence) const;

  bool is_optional() const { return presence_.has_value(); }
  Expr presence(graph::Builder& builder) const;
  // What it holds, whether or not that is present.
  const Expr* tensor() const { return std::get_if<Expr>(&content_); }
  const Sequence* sequence() const { return std::get_if<Sequence>(&content_); }

  // The same without being optional. An empty one is an error that starts with `subject`.
  Object unwrapped(const std::string& subject) const;

 private:
  Object() = default;

  std::variant<std::monostate, Expr, Sequence> content_;
  std::optional<Expr> presence_;
};

using Objects = std::vector<Object>;

}  // namespace castiron::ops

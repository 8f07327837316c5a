// A sequence of tensors. While its length is known it is a list of values and costs nothing. Otherwise it is
// packed into the Elements and Shapes of graph::Part.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "compiler/import/ops/expr.h"

namespace castiron::ops {

// What the shapes of all the tensors in a sequence are known to have in common.
struct Pattern {
  using Sizes = std::vector<std::optional<Dim>>;

  bool has_tensors = true;     // false if the sequence is empty in every run
  std::optional<Sizes> sizes;  // if they have one rank

  // For the tensors of both.
  Pattern joined(const Pattern& other) const;
  // Without the sizes that mention any other symbol.
  Pattern restricted(const std::set<std::string>& symbols) const;

  bool operator==(const Pattern&) const = default;
};

// Positions are integers of one element, and may count from the end. One out of range is an error.
class Sequence {
 public:
  Sequence(graph::Builder& builder, DType dtype, std::vector<Expr> list = {});
  Sequence(Expr elements, Expr shapes, Pattern pattern);

  DType dtype() const { return dtype_; }
  Dim length() const;
  Pattern pattern() const;
  // Null if it is packed.
  const std::vector<Expr>* list() const { return packed_ ? nullptr : &list_; }
  Expr elements() const;
  Expr shapes() const;

  Expr at(Expr position) const;
  // With no position, these work at the end.
  Sequence inserted(Expr tensor, std::optional<Expr> position) const;
  Sequence erased(std::optional<Expr> position) const;
  Sequence followed_by(const Sequence& rest) const;

  // Along a new axis 0. A size that only the tensors could tell is 0 if there are none.
  Expr stacked() const;
  // Along an axis that they have, or a new one. There must be a tensor.
  Expr concatenated(int64_t axis, bool is_new) const;

 private:
  struct Packed {
    Expr elements;
    Expr shapes;
    Expr starts;  // where each tensor begins, and where the last ends
    Pattern pattern;
  };

  Sequence packed() const;
  Dim index(Expr position, bool admits_end) const;
  Dim start(const Dim& index) const;
  Sequence part(const Dim& first, const Dim& end) const;
  Expr unpack(const Dim& index, const Pattern::Sizes& sizes) const;
  const Pattern::Sizes& ranked_sizes() const;
  Pattern::Sizes common_sizes(std::optional<int> except) const;

  graph::Builder* builder_;
  DType dtype_;
  std::vector<Expr> list_;
  std::optional<Packed> packed_;
};

// Parts of the given `sizes`, an int64 vector of any length.
Sequence split_by_sizes(Expr x, int axis, Expr sizes);
// Parts of `size`, of which the last may be shorter.
Sequence split_into_chunks(Expr x, int axis, const Dim& size);
// Each position along the axis, which they lose.
Sequence unstack(Expr x, int axis);

// Requires that packed tensors fit `sizes`. The message starts with `subject`.
void require_pattern(Expr shapes, const Pattern::Sizes& sizes, const std::string& subject);

}  // namespace castiron::ops

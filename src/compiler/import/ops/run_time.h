// Turns the elements of small tensors into sizes, whether or not they are known at compile time. Arithmetic
// is best done in tensors and read last: a shape of single symbols keeps every later index short.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/import/ops/expr.h"

namespace castiron::ops {

// An int64 scalar, and an int64 vector.
Expr size_scalar(graph::Builder& builder, const Dim& size);
Expr size_list(graph::Builder& builder, const Shape& sizes);

// The elements of an integer tensor of a fixed shape, as int64 scalars. Those that were known before they
// were joined with others stay known.
std::vector<Expr> elements_of(Expr list);

// These take an integer or a bool of one element, and clamp what they read to graph::kLargestReadSize.
std::optional<Dim> known_size(Expr number);
// A negative number reads as 0.
Dim read_size(Expr number);
Shape read_sizes(Expr list);
Dim read_signed(Expr number);
// A negative number is an error, which names it by its `role` in the layer.
Dim read_count(Expr number, std::string_view role);

// Builder::require, that every element of `holds` is true. Each "{}" stands for one of the integer `values`.
void require(Expr holds, std::string_view message, const std::vector<Expr>& values = {});
// "[{}, {}]"
std::string list_pattern(size_t length);

}  // namespace castiron::ops

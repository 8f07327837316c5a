#include "compiler/import/ops/einsum.h"

#include <algorithm>
#include <optional>
#include <set>
#include <string>

#include "compiler/import/ops/products.h"
#include "compiler/import/ops/reductions.h"

namespace castiron::ops {
namespace {

// A letter, or for an axis under an ellipsis its negative position from the ellipsis's end.
using Label = int;
using Labels = std::vector<Label>;

struct Factor {
  Expr value;
  Labels labels;
};

bool contains(const Labels& labels, Label label) { return std::ranges::find(labels, label) != labels.end(); }

Labels joined(Labels first, const Labels& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// One side of an equation, or one of its comma-separated terms.
struct Subscripts {
  Labels letters;
  std::optional<size_t> ellipsis;  // how many letters come before it

  Labels with_ellipsis_of(int count) const {
    Labels labels = letters;
    for (int i = 1; ellipsis && i <= count; ++i)
      labels.insert(labels.begin() + static_cast<int>(*ellipsis), -i);
    return labels;
  }
};

std::optional<Subscripts> parse_subscripts(std::string_view term) {
  Subscripts subscripts;
  while (!term.empty()) {
    const char c = term.front();
    if (term.starts_with("...") && !subscripts.ellipsis) {
      subscripts.ellipsis = subscripts.letters.size();
      term.remove_prefix(3);
    } else if ((c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z')) {
      subscripts.letters.push_back(c);
      term.remove_prefix(1);
    } else {
      return std::nullopt;
    }
  }
  return subscripts;
}

std::optional<std::vector<Factor>> label_operands(std::string_view terms, const std::vector<Expr>& operands) {
  if (std::ranges::count(terms, ',') + 1 != std::ssize(operands)) return std::nullopt;
  std::vector<Factor> factors;
  for (const Expr& operand : operands) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
    const std::optional<Subscripts> subscripts = parse_subscripts(term);
    if (!subscripts) return std::nullopt;
    factors.push_back({operand, subscripts->with_ellipsis_of(operand.rank() -
                                                             static_cast<int>(subscripts->letters.size()))});
    if (std::ssize(factors.back().labels) != operand.rank()) return std::nullopt;
  }
  return factors;
}

// With no arrow, the result has the ellipsis and then, in order, the letters that occur once.
std::optional<Labels> label_result(std::optional<std::string_view> term, const std::multiset<Label>& used) {
  if (!term) {
    Labels labels;
    for (auto next = used.begin(); next != used.end(); next = used.upper_bound(*next)) {
      if (*next < 0 || used.count(*next) == 1) labels.push_back(*next);
    }
    return labels;
  }
  const std::optional<Subscripts> subscripts = parse_subscripts(*term);
  if (!subscripts) return std::nullopt;
  const Labels labels = subscripts->with_ellipsis_of(used.empty() ? 0 : -*used.begin());
  const auto is_valid = [&](Label label) {
    return used.contains(label) && std::ranges::count(labels, label) == 1;
  };
  return std::ranges::all_of(labels, is_valid) ? std::optional(labels) : std::nullopt;
}

Axes axes_of(const Factor& factor, const Labels& labels) {
  Axes axes;
  for (const Label label : labels)
    axes.push_back(std::ranges::find(factor.labels, label) - factor.labels.begin());
  return axes;
}

Shape sizes_of(const Factor& factor, const Labels& labels) {
  Shape sizes;
  for (const int64_t axis : axes_of(factor, labels)) sizes.push_back(factor.value.shape()[axis]);
  return sizes;
}

// Takes the diagonal of each pair of axes that have one label.
Factor without_repeats(Factor factor) {
  for (int second = factor.value.rank() - 1; second > 0; --second) {
    const auto first = static_cast<int>(axes_of(factor, {factor.labels[second]}).front());
    if (first == second) continue;
    const Expr x = factor.value;
    const Dim& size = x.dim(first);
    x.builder().require_equal(size, x.dim(second), "it takes the diagonal of axes of sizes {} and {}",
                              {size, x.dim(second)});
    Axes order = axis_range(0, x.rank());
    std::rotate(order.begin() + first + 1, order.begin() + second, order.begin() + second + 1);
    Shape merged = x.shape();
    merged.erase(merged.begin() + second);
    merged[first] = size * size;
    const Expr square = reshape(transpose(x, order), merged);
    factor.value = gather(square, positions(x.builder(), size) * (size + 1), first);
    factor.labels.erase(factor.labels.begin() + second);
  }
  return factor;
}

Factor summed_except(const Factor& factor, const std::multiset<Label>& needed) {
  Labels kept;
  Labels dropped;
  for (const Label label : factor.labels) (needed.contains(label) ? kept : dropped).push_back(label);
  const Axes axes = axes_of(factor, dropped);
  return {squeeze(sum(factor.value, axes), axes), kept};
}

// As [batch..., own, summed], with the summed axes broadcast to `inner`.
Expr as_matrices(const Factor& factor, const Labels& batch, const Labels& own, const Labels& summed,
                 const Shape& inner) {
  const Labels outer = joined(batch, own);
  Shape full = sizes_of(factor, outer);
  full.insert(full.end(), inner.begin(), inner.end());
  Shape matrices = sizes_of(factor, batch);
  matrices.insert(matrices.end(), {product(sizes_of(factor, own)), product(inner)});
  return reshape(broadcast(transpose(factor.value, axes_of(factor, joined(outer, summed))), full), matrices);
}

Factor multiply(const Factor& a, const Factor& b, const std::multiset<Label>& needed) {
  Labels batch;
  Labels summed;
  Labels rows;
  for (const Label label : a.labels) {
    if (!contains(b.labels, label)) {
      rows.push_back(label);
    } else {
      (needed.contains(label) ? batch : summed).push_back(label);
    }
  }
  Labels columns = b.labels;
  std::erase_if(columns, [&](Label label) { return contains(a.labels, label); });

  const Shape inner = a.value.builder().broadcast_shape(sizes_of(a, summed), sizes_of(b, summed));
  const Expr left = as_matrices(a, batch, rows, summed, inner);
  Axes swap_last_two = axis_range(0, std::ssize(batch));
  swap_last_two.insert(swap_last_two.end(), {-1, -2});
  const Expr right = transpose(as_matrices(b, batch, columns, summed, inner), swap_last_two);
  const Expr result = summed.empty() ? left * right : matmul(left, right);

  Shape shape(result.shape().begin(), result.shape().end() - 2);
  for (const Shape& part : {sizes_of(a, rows), sizes_of(b, columns)})
    shape.insert(shape.end(), part.begin(), part.end());
  return {reshape(result, shape), joined(joined(batch, rows), columns)};
}

}  // namespace

Expr einsum(std::string_view equation, const std::vector<Expr>& operands) {
  const auto misfit = [&] {
    std::vector<std::string> shapes;
    shapes.reserve(operands.size());
    for (const Expr& operand : operands) shapes.push_back(shape_text(operand.shape()));
    return operands.front().invalid(
        text("the equation {} does not fit operands of shapes {}", in_quotes(equation), join(shapes)));
  };
  std::string compact(equation);
  std::erase(compact, ' ');
  const std::string_view whole = compact;
  const size_t arrow = whole.find("->");
  const std::optional<std::vector<Factor>> factors = label_operands(whole.substr(0, arrow), operands);
  if (!factors) throw misfit();
  // The labels of the result and of the factors that are still to come.
  std::multiset<Label> needed;
  for (const Factor& factor : *factors) needed.insert(factor.labels.begin(), factor.labels.end());
  const std::optional<Labels> result = label_result(
      arrow != std::string_view::npos ? std::optional(whole.substr(arrow + 2)) : std::nullopt, needed);
  if (!result) throw misfit();
  needed.insert(result->begin(), result->end());

  Factor total = {operands.front().scalar(1.0), {}};
  for (const Factor& factor : *factors) {
    for (const Label label : factor.labels) needed.erase(needed.find(label));
    needed.insert(total.labels.begin(), total.labels.end());
    const Factor next = summed_except(without_repeats(factor), needed);
    for (const Label label : total.labels) needed.erase(needed.find(label));
    total = &factor == &factors->front() ? next : multiply(total, next, needed);
  }
  return transpose(total.value, axes_of(total, *result));
}

}  // namespace castiron::ops

// Follows the rows of a batch through a graph, to prove that no row's result depends on another row.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compiler/graph/graph.h"

namespace castiron {

class Rows {
 public:
  // Position i along the axis belongs to row i / stride % batch.
  struct Place {
    int axis;
    std::optional<Dim> stride;  // any, if the elements do not change along the axis
  };

  explicit Rows(std::string batch) : batch_(std::move(batch)) {}

  // Nothing if `value` does not depend on the batch. Throws an Unsupported Error that names the first layer
  // on the way to it that may mix rows.
  std::optional<Place> find(graph::Value value);

  // The axes of `single`, a shape for one row of `x`, that could hold all the rows without moving an element.
  std::vector<int> axes_that_fit(graph::Value x, const Shape& single);

  bool mentions_batch(const std::vector<Dim>& sizes) const;
  Dim for_one_row(const Dim& size) const;

 private:
  std::optional<Place> derive(const graph::Node& node) const;
  std::optional<int> batch_axis(const graph::Node& node) const;

  std::string batch_;
  std::map<int, std::optional<Place>> places_;  // by node
};

}  // namespace castiron

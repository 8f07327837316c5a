// Reads a model of any supported format, told by its content, into a graph.
#pragma once

#include <vector>

#include "compiler/graph/graph.h"
#include "compiler/import/source.h"

namespace castiron {

graph::Graph import_model(const ModelSource& source, const std::vector<ShapeOverride>& shapes);

ModelSummary summarize_model(const ModelSource& source);

}  // namespace castiron

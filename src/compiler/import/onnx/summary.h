// Describes an ONNX model without importing it.
#pragma once

#include "compiler/import/onnx/model.h"
#include "compiler/import/source.h"

namespace castiron::onnx {

ModelSummary summarize(const Model& model);

}  // namespace castiron::onnx

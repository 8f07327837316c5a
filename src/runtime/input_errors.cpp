#include "runtime/input_errors.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "format/parts.h"
#include "runtime/registers.h"

namespace castiron::runtime {
namespace {

std::string axis_text(const castiron_tensor_spec& spec, size_t axis) {
  if (spec.shape[axis] >= 0) return std::to_string(spec.shape[axis]);
  return *spec.axis_names[axis] == '\0' ? "?" : printable(spec.axis_names[axis]);
}

std::vector<std::string> axis_texts(const castiron_tensor_spec& spec) {
  std::vector<std::string> axes;
  for (size_t axis = 0; axis < spec.rank; ++axis) axes.push_back(axis_text(spec, axis));
  return axes;
}

std::string shape_text(const castiron_tensor_spec& spec) { return text("[{}]", join(axis_texts(spec))); }

std::string described(const castiron_tensor_spec& spec) {
  const std::string_view dtype = dtype_name(static_cast<DType>(spec.dtype));
  return text("{} ({}{})", in_quotes(spec.name), spec.optional ? "optional " : "",
              spec.kind == CASTIRON_SEQUENCE ? text("sequence of {}", dtype)
                                             : text("{} {}", dtype, shape_text(spec)));
}

std::string kind_text(castiron_kind kind) {
  switch (kind) {
    case CASTIRON_TENSOR: return "a tensor";
    case CASTIRON_SEQUENCE: return "a sequence";
    case CASTIRON_ABSENT: return "absent";
    default: return text("of the unknown kind {}", kind);
  }
}

std::optional<std::string> missing_axis_hint(const castiron_tensor_spec& spec, const Shape& shape) {
  for (size_t axis = 0; axis <= shape.size(); ++axis) {
    Shape longer = shape;
    longer.insert(longer.begin() + static_cast<ptrdiff_t>(axis), 1);
    if (!shape_fits(spec, longer)) continue;
    const bool named = *spec.axis_names[axis] != '\0';
    return text("{} seems to be missing; reshape to {}",
                named ? text("the {} axis", axis_text(spec, axis)) : text("axis {}", axis),
                list_text(longer));
  }
  return std::nullopt;
}

std::optional<std::string> extra_axis_hint(const castiron_tensor_spec& spec, const Shape& shape) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Shape shorter = shape;
    shorter.erase(shorter.begin() + static_cast<ptrdiff_t>(axis));
    if (shape[axis] == 1 && shape_fits(spec, shorter)) {
      return text("axis {} seems to be one too many; reshape to {}", axis, list_text(shorter));
    }
  }
  return std::nullopt;
}

// Channels first for channels last, or the reverse; the batch axis may be missing as well.
std::optional<std::string> channel_order_hint(const castiron_tensor_spec& spec, Shape shape) {
  const bool unbatched = shape.size() + 1 == spec.rank;
  if (unbatched) shape.insert(shape.begin(), 1);
  if (shape.size() < 3) return std::nullopt;
  for (const bool to_front : {true, false}) {
    Shape order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    std::rotate(order.begin() + 1, to_front ? order.end() - 1 : order.begin() + 2, order.end());
    Shape moved;
    for (const int64_t axis : order) moved.push_back(shape[axis]);
    if (!shape_fits(spec, moved)) continue;
    return text("the axes seem to be in another order; {}transpose by {} to get {}",
                unbatched ? "add a first axis of size 1, then " : "", list_text(order), list_text(moved));
  }
  return std::nullopt;
}

std::optional<std::string> other_size_hint(const castiron_tensor_spec& spec, const Shape& shape) {
  if (shape.size() != spec.rank) return std::nullopt;
  const auto differs = [&](size_t axis) { return spec.shape[axis] >= 0 && spec.shape[axis] != shape[axis]; };
  std::vector<std::string> demands;
  for (size_t axis = 0; axis < spec.rank; ++axis) {
    if (differs(axis)) demands.push_back(text("axis {} must be {}", axis, spec.shape[axis]));
  }
  if (demands.size() > 1 || !differs(0) || spec.rank == 1) return join(demands, " and ");
  return text("{}; if it is the batch axis, free it when compiling, with --shape or `shapes`", demands[0]);
}

std::string shape_hint(const castiron_tensor_spec& spec, const Shape& shape) {
  if (auto hint = missing_axis_hint(spec, shape)) return *hint;
  if (auto hint = extra_axis_hint(spec, shape)) return *hint;
  if (auto hint = channel_order_hint(spec, shape)) return *hint;
  if (auto hint = other_size_hint(spec, shape)) return *hint;
  return text("give an array of rank {}, not {}", spec.rank, shape.size());
}

}  // namespace

bool shape_fits(const castiron_tensor_spec& spec, std::span<const int64_t> shape) {
  return std::ranges::equal(std::span(spec.shape, spec.rank), shape,
                            [](int64_t wanted, int64_t given) { return wanted < 0 || wanted == given; });
}

Error unknown_input(const Engine& engine, std::string_view name) {
  for (const flatbuffers::String* frozen : *engine.reader().metadata().frozen_inputs()) {
    if (frozen->string_view() != name) continue;
    return {ErrorKind::InvalidInput,
            text("input {} was compiled into the engine as a constant", in_quotes(name)),
            "leave it out; to give it another value, change it in the model and compile again"};
  }
  std::vector<std::string> inputs;
  for (const castiron_tensor_spec& spec : engine.inputs()) inputs.push_back(described(spec));
  return {ErrorKind::InvalidInput, text("the model has no input {}", in_quotes(name)),
          inputs.empty() ? "it takes no inputs"
                         : text("its {} {}", inputs.size() == 1 ? "input is" : "inputs are", join(inputs))};
}

Error missing_inputs(std::span<const castiron_tensor_spec* const> specs) {
  std::vector<std::string> names;
  std::vector<std::string> descriptions;
  for (const castiron_tensor_spec* spec : specs) {
    names.push_back(in_quotes(spec->name));
    descriptions.push_back(described(*spec));
  }
  return {ErrorKind::InvalidInput,
          text(specs.size() == 1 ? "input {} is missing" : "inputs {} are missing", join(names)),
          text("give {}", join(descriptions))};
}

std::string Given::subject() const {
  return item ? text("item {} of input {}", *item, in_quotes(spec.name))
              : text("input {}", in_quotes(spec.name));
}

Error wrong_kind(const Given& given, castiron_kind kind, castiron_kind wanted) {
  return {ErrorKind::InvalidInput,
          text("{} is {}, but the model takes {}", given.subject(), kind_text(kind), kind_text(wanted)),
          text("give {}", described(given.spec))};
}

Error wrong_dtype(const Given& given, castiron_dtype dtype) {
  const std::optional<DType> known = dtype_from_number(dtype);
  const std::string_view wanted = dtype_name(static_cast<DType>(given.spec.dtype));
  return {ErrorKind::InvalidInput,
          text("{} has {}, but the model takes {}", given.subject(),
               known ? text("type {}", dtype_name(*known)) : text("the unknown type {}", dtype), wanted),
          text("convert it to {}", wanted)};
}

Error rank_too_high(const Given& given, size_t rank) {
  return {ErrorKind::InvalidInput, text("{} has rank {}, but a tensor in a sequence may have at most {} axes",
                                        given.subject(), rank, format::kMaxSequenceRank)};
}

Error wrong_length(const castiron_tensor_spec& spec, std::string_view noun, int64_t count, int64_t wanted) {
  return {ErrorKind::InvalidInput, text("the sequence {} has {} {}, but the model takes {}",
                                        in_quotes(spec.name), count, noun, wanted)};
}

Error wrong_shape(const castiron_tensor_spec& spec, std::span<const int64_t> shape) {
  return {ErrorKind::InvalidInput,
          text("input {} has shape {}, but the model takes {}", in_quotes(spec.name), list_text(shape),
               shape_text(spec)),
          shape_hint(spec, {shape.begin(), shape.end()})};
}

Error disagreement(const GivenAxis& first, const GivenAxis& second) {
  const auto where = [](const GivenAxis& given) {
    return text("{} in axis {} of input {} (shape {})", given.shape[given.axis], given.axis,
                in_quotes(given.spec->name), list_text(given.shape));
  };
  return {ErrorKind::InvalidInput,
          text("the size {} is {}, but {}", in_quotes(first.spec->axis_names[first.axis]), where(first),
               where(second)),
          "axes with the same name must have the same size"};
}

}  // namespace castiron::runtime

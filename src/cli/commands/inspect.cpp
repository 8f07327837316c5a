#include <algorithm>
#include <span>

#include "cli/commands/commands.h"
#include "cli/console.h"
#include "cli/json.h"
#include "cli/running.h"
#include "cli/subject.h"
#include "format/container.h"

namespace castiron::cli {
namespace {

using Port = ModelSummary::Port;

struct EngineSummary {
  struct Variant {
    std::string name;
    std::string target;
    std::vector<std::string> cpu_features;
    bool usable;
    uint64_t kernels;
    uint64_t code_bytes;
    uint64_t packed_weight_bytes;
  };

  std::string compiler_version;
  std::string model;
  std::vector<std::string> compile_flags;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  uint64_t file_bytes;
  uint64_t weight_bytes = 0;
  std::vector<Variant> variants;
};

std::vector<Port> ports_of(std::span<const runtime::TensorSpec> specs) {
  std::vector<Port> ports;
  for (const auto& spec : specs) {
    ports.push_back({spec.name, type_name(spec)});
    if (spec.kind == CASTIRON_TENSOR) ports.back().shape = axes_of(spec);
  }
  return ports;
}

std::vector<std::string> strings_of(const auto& stored) {
  std::vector<std::string> strings;
  for (const flatbuffers::String* string : stored) strings.push_back(string->str());
  return strings;
}

// The runtime knows what this machine can run; the rest is in the file's metadata.
EngineSummary summarize_engine(const runtime::Engine& engine, const ModelSource& file) {
  const auto reader =
      file.bytes ? format::EngineReader(*file.bytes, nullptr) : format::EngineReader(file.path);
  const format::Engine& stored = reader.metadata();
  EngineSummary summary{.compiler_version = stored.compiler_version()->str(),
                        .model = stored.model_name()->str(),
                        .compile_flags = strings_of(*stored.compile_flags()),
                        .inputs = ports_of(engine.inputs()),
                        .outputs = ports_of(engine.outputs()),
                        .file_bytes = reader.file_bytes()};
  for (const format::Weight* weight : *stored.weights()) summary.weight_bytes += weight->data()->size();
  for (const runtime::Variant& variant : engine.variants()) {
    for (const format::Variant* details : *stored.variants()) {
      if (details->name()->string_view() != variant.name) continue;
      summary.variants.push_back(
          {variant.name, details->target()->str(), strings_of(*details->cpu_features()), variant.usable,
           details->kernels()->size(), details->code()->size(), details->packed_bytes()});
    }
  }
  return summary;
}

void print_ports(std::string_view title, std::span<const Port> ports) {
  print_line(text("\n{}", title));
  Table table("lll", 2);
  for (const Port& port : ports)
    table.add({port.name, port.dtype, port.shape ? shape_text(*port.shape) : "any shape"});
  table.print();
}

Json json_of(std::span<const Port> ports) {
  Json list = Json::array();
  for (const Port& port : ports) {
    Json shape = nullptr;
    if (port.shape) {
      shape = Json::array();
      for (const AxisSpec& axis : *port.shape)
        std::visit([&](const auto& value) { shape.push_back(value); }, axis);
    }
    list.push_back({{"name", port.name}, {"dtype", port.dtype}, {"shape", shape}});
  }
  return list;
}

void print_text(const ModelSummary& model) {
  Table facts("ll");
  facts.add({"model", model.format});
  if (!model.producer.empty()) facts.add({"producer", model.producer});
  facts.add({"parameters", text("{} ({})", model.parameters, bytes_text(model.weight_bytes))});
  facts.print();
  print_ports("inputs", model.inputs);
  print_ports("outputs", model.outputs);
  print_line("\noperators");
  Table operators("lrl", 2);
  for (const auto& use : model.operators) {
    operators.add({use.name, std::to_string(use.count), use.supported ? "" : "not supported"});
  }
  operators.print();
}

Json json_of(const ModelSummary& model) {
  Json operators = Json::array();
  for (const auto& use : model.operators) {
    operators.push_back({{"name", use.name}, {"count", use.count}, {"supported", use.supported}});
  }
  return {{"kind", "model"},
          {"format", model.format},
          {"producer", model.producer},
          {"parameters", model.parameters},
          {"weight_bytes", model.weight_bytes},
          {"inputs", json_of(model.inputs)},
          {"outputs", json_of(model.outputs)},
          {"operators", operators}};
}

void print_text(const EngineSummary& engine) {
  Table facts("ll");
  facts.add({"engine", text("compiled by castiron {}", engine.compiler_version)});
  if (!engine.model.empty()) facts.add({"model", engine.model});
  if (!engine.compile_flags.empty()) facts.add({"flags", join(engine.compile_flags, " ")});
  facts.add({"size",
             text("{}, with {} of weights", bytes_text(engine.file_bytes), bytes_text(engine.weight_bytes))});
  facts.print();
  print_ports("inputs", engine.inputs);
  print_ports("outputs", engine.outputs);
  print_line("\nvariants");
  Table variants("lrrll", 2);
  for (const auto& variant : engine.variants) {
    variants.add({variant.name, counted(static_cast<int64_t>(variant.kernels), "kernel"),
                  bytes_text(variant.code_bytes), variant.usable ? "runs here" : "does not run here",
                  variant.target});
  }
  variants.print();
}

Json json_of(const EngineSummary& engine) {
  Json variants = Json::array();
  for (const auto& variant : engine.variants) {
    variants.push_back({{"name", variant.name},
                        {"target", variant.target},
                        {"cpu_features", variant.cpu_features},
                        {"usable", variant.usable},
                        {"kernels", variant.kernels},
                        {"code_bytes", variant.code_bytes},
                        {"packed_weight_bytes", variant.packed_weight_bytes}});
  }
  return {{"kind", "engine"},
          {"compiler_version", engine.compiler_version},
          {"model", engine.model},
          {"compile_flags", engine.compile_flags},
          {"file_bytes", engine.file_bytes},
          {"weight_bytes", engine.weight_bytes},
          {"inputs", json_of(engine.inputs)},
          {"outputs", json_of(engine.outputs)},
          {"variants", variants}};
}

void report(const auto& summary, const Options& options) {
  if (options.json) {
    print_json(json_of(summary));
  } else {
    print_text(summary);
  }
}

}  // namespace

void inspect_command(const Options& options) {
  const Subject subject(options.file);
  if (subject.is_engine()) {
    report(summarize_engine(subject.engine(options), subject.source()), options);
  } else {
    report(summarize(subject.source()), options);
  }
}

}  // namespace castiron::cli

#include <chrono>

#include "cli/commands/commands.h"
#include "cli/console.h"
#include "cli/destination.h"
#include "cli/subject.h"

namespace castiron::cli {

void compile_command(const Options& options) {
  const auto start = std::chrono::steady_clock::now();
  const Subject model(options.file);
  model.require_model("compile");
  if (model.source().bytes && options.output.empty()) {
    throw UsageError("the model comes from a pipe, so the engine needs a name", "give one with -o");
  }
  const Destination destination(options.output.empty()
                                    ? std::filesystem::path(options.file).replace_extension(".iron")
                                    : options.output,
                                {&options.file, 1});

  const Tensor bytes = model.compile(options.compile);
  std::vector<std::string> variants;
  for (const runtime::Variant& variant : engine_in_memory(bytes).variants()) variants.push_back(variant.name);
  destination.write(bytes.bytes());

  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  tell(text("wrote {} ({}, for {}) in {:.1f} s", in_quotes(destination.path().native()),
            bytes_text(bytes.size()), join(variants), elapsed.count()));
}

}  // namespace castiron::cli

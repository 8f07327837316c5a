#include "runtime/variant_choice.h"

#include <algorithm>

#include "runtime/host_cpu.h"
#include "support/error.h"

namespace castiron::runtime {
namespace {

std::string_view name_of(const RankedVariant& ranked) { return ranked.variant->name()->string_view(); }

bool is_for_host_architecture(const format::Variant* variant) {
  return variant->architecture()->string_view() == kHostArchitecture;
}

std::optional<std::string> find_obstacle(const format::Variant& variant) {
  if (!is_for_host_architecture(&variant)) {
    return text("is for {}, and this CPU is {}", printable(variant.architecture()->string_view()),
                kHostArchitecture);
  }
  std::vector<std::string> missing;
  for (const flatbuffers::String* feature : *variant.cpu_features()) {
    if (!host_has_feature(feature->string_view())) missing.push_back(printable(feature->string_view()));
  }
  if (missing.empty()) return std::nullopt;
  return text("needs {}, which this CPU lacks", join(missing));
}

std::string shell_word(std::string_view word) {
  constexpr std::string_view kPlain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=:,./@";
  if (!word.empty() && word.find_first_not_of(kPlain) == std::string_view::npos) return std::string(word);
  std::string quoted = "'";
  for (const char letter : printable(word)) quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
  return quoted + "'";
}

std::string rebuild_hint(const format::Engine& engine) {
  const std::string_view model = engine.model_name()->string_view();
  std::vector<std::string> words = {"castiron compile", model.empty() ? "MODEL" : shell_word(model)};
  for (const flatbuffers::String* flag : *engine.compile_flags())
    words.push_back(shell_word(flag->string_view()));
  // `cpu` means the architecture that compiles, which may be where the other one came from.
  const auto& variants = *engine.variants();
  const bool same_architecture = std::any_of(variants.begin(), variants.end(), is_for_host_architecture);
  words.push_back(same_architecture ? "--target cpu"
                                    : text("--target 'llvm -mtriple={}-linux-gnu'", kHostArchitecture));
  return text("rebuild the engine with: {}", join(words, " "));
}

size_t choose_best(const format::Engine& engine, const std::vector<RankedVariant>& ranked) {
  std::string message = "no variant of the engine runs on this machine:";
  for (size_t i = 0; i < ranked.size(); ++i) {
    const std::optional<std::string>& obstacle = ranked[i].obstacle;
    if (!obstacle) return i;
    message += text("\n  {} {}", printable(name_of(ranked[i])), *obstacle);
  }
  throw Error(ErrorKind::NoUsableDevice, message, rebuild_hint(engine));
}

}  // namespace

std::vector<RankedVariant> rank_variants(const format::Engine& engine) {
  std::vector<RankedVariant> ranked;
  for (const format::Variant* variant : *engine.variants()) {
    const auto place = std::ranges::find_if(
        ranked, [&](const RankedVariant& other) { return other.variant->priority() < variant->priority(); });
    ranked.insert(place, {variant, find_obstacle(*variant)});
  }
  return ranked;
}

size_t choose_variant(const format::Engine& engine, const std::vector<RankedVariant>& ranked,
                      std::string_view name) {
  if (name.empty()) return choose_best(engine, ranked);
  const auto named = std::ranges::find(ranked, name, name_of);
  if (named == ranked.end()) {
    std::vector<std::string> names;
    for (const RankedVariant& other : ranked) names.push_back(in_quotes(name_of(other)));
    throw Error(ErrorKind::InvalidArgument,
                text("the engine has no variant {}; it has {}", in_quotes(name), join(names)),
                "name one of those, or none to run the best that fits");
  }
  if (!named->obstacle) return named - ranked.begin();
  throw Error(ErrorKind::NoUsableDevice, text("variant {} {}", in_quotes(name), *named->obstacle),
              text("name no variant, and {} runs", in_quotes(name_of(ranked[choose_best(engine, ranked)]))));
}

}  // namespace castiron::runtime

#include "compiler/target/target_request.h"

#include <algorithm>
#include <array>
#include <utility>

#include "support/error.h"

namespace castiron {
namespace {

constexpr const char* kKindsHint =
    "the targets are 'cpu' (every level of this machine's architecture), 'native' (this CPU alone) and "
    "'llvm' "
    "with any of -mtriple, -mcpu and -mattr";

// TVM's descriptions of a device, which say nothing about its code.
constexpr auto kIgnoredOptions = std::to_array<std::string_view>({"device", "keys", "model", "num-cores"});

std::vector<std::string_view> split(std::string_view whole, std::string_view separators) {
  std::vector<std::string_view> parts;
  for (size_t start = 0; start < whole.size();) {
    const size_t end = std::min(whole.find_first_of(separators, start), whole.size());
    if (end > start) parts.push_back(whole.substr(start, end - start));
    start = end + 1;
  }
  return parts;
}

std::string_view unquoted(std::string_view value) {
  const bool quoted =
      value.size() >= 2 && value.front() == value.back() && (value[0] == '\'' || value[0] == '"');
  return quoted ? value.substr(1, value.size() - 2) : value;
}

// Where the value of an option that may be given only once goes; null for any other option.
std::string* single_value(TargetRequest& request, std::string_view name) {
  if (name == "mtriple" || name == "target") return &request.triple;
  return name == "mcpu" ? &request.cpu : nullptr;
}

void add_feature_changes(std::string_view target, std::string_view list, TargetRequest& request) {
  for (const std::string_view change : split(list, ",")) {
    if (change[0] != '+' && change[0] != '-') {
      reject_target(target, text("has the feature {} with no sign", in_quotes(change)),
                    text("write +{0} to enable it or -{0} to disable it", printable(change)));
    }
    request.feature_changes.emplace_back(change);
  }
}

// Takes "-name=value" and "-name value", with one dash or two.
TargetRequest parse_options(std::string_view target, const std::vector<std::string_view>& words) {
  TargetRequest request;
  for (size_t i = 1; i < words.size(); ++i) {
    const size_t equals = words[i].find('=');
    const std::string_view option = words[i].substr(0, equals);
    const std::string_view name = option.substr(std::min(option.find_first_not_of('-'), option.size()));
    std::string* const single = single_value(request, name);
    const bool is_known =
        single != nullptr || name == "mattr" || std::ranges::count(kIgnoredOptions, name) > 0;
    if (!is_known || name == option) {
      reject_target(target, text("has the unknown option {}", in_quotes(option)),
                    "the options are -mtriple, -mcpu and -mattr; -device, -keys, -model and -num-cores are "
                    "accepted and change nothing");
    }

    std::string_view value;
    if (equals != std::string_view::npos) {
      value = unquoted(words[i].substr(equals + 1));
    } else if (i + 1 < words.size() && (name == "mattr" || words[i + 1][0] != '-')) {
      value = unquoted(words[++i]);
    }
    if (value.empty())
      reject_target(target, text("gives {} no value", option), text("write {}=VALUE", option));

    if (name == "mattr") add_feature_changes(target, value, request);
    if (single == nullptr) continue;
    if (!single->empty()) {
      reject_target(target, text("gives {} twice", option), "for several CPUs, give several targets");
    }
    *single = value;
  }
  return request;
}

}  // namespace

TargetRequest parse_target(std::string_view target) {
  const std::vector<std::string_view> words = split(target, " \t\r\n");
  if (words.empty()) reject_target(target, "is empty", kKindsHint);
  const std::string_view kind = words[0];
  if (kind == "llvm") return parse_options(target, words);
  if (kind == "cuda") {
    throw Error(
        ErrorKind::Unsupported,
        text("target {} is a GPU, but this version of castiron compiles only for CPUs", in_quotes(target)),
        kKindsHint);
  }
  if (kind != "cpu" && kind != "native") reject_target(target, "is unknown", kKindsHint);
  if (words.size() > 1) {
    reject_target(target, text("has options, but '{}' takes none", kind),
                  "options go with 'llvm', as in 'llvm -mcpu=native -mattr=-avx512f'");
  }
  return {.cpu = kind == "native" ? "native" : ""};
}

void reject_target(std::string_view target, std::string_view problem, std::string hint) {
  throw Error(ErrorKind::InvalidArgument, text("target {} {}", in_quotes(target), problem), std::move(hint));
}

}  // namespace castiron

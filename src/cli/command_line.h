// The commands, their flags and their help.
#pragma once

#include <optional>

#include "cli/options.h"

namespace castiron::cli {

struct Invocation {
  void (*command)(const Options&) = nullptr;
  Options options;
};

// Gives nothing if it has printed the help or the version. Throws a UsageError.
std::optional<Invocation> parse_command_line(int count, const char* const* words);

}  // namespace castiron::cli

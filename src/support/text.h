// Formatting of messages.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace castiron {

std::string text_from_arguments(fmt::string_view pattern, fmt::format_args arguments);

// fmt::format, with its machinery compiled once instead of in every file.
template <typename... Args>
std::string text(fmt::string_view pattern, const Args&... arguments) {
  return text_from_arguments(pattern, fmt::make_format_args(arguments...));
}

// A user's name or path in single quotes, with control characters and broken UTF-8 escaped.
std::string in_quotes(std::string_view name);

// The same escapes without the quotes.
std::string printable(std::string_view name);

std::string join(std::span<const std::string> parts, std::string_view separator = ", ");

// "[1, 3, 224, 224]"
std::string list_text(std::span<const int64_t> values);

}  // namespace castiron

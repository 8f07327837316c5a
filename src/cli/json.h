// Results for programs to read.
#pragma once

#include <nlohmann/json.hpp>

#include "cli/console.h"

namespace castiron::cli {

using Json = nlohmann::ordered_json;

// JSON cannot hold bytes that are not UTF-8, so those in a name become U+FFFD.
inline void print_json(const Json& value) {
  print_line(value.dump(2, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace));
}

}  // namespace castiron::cli

// The part of docs/operators.md that follows from the importer's table.
#pragma once

#include <string>

namespace castiron::testing {

std::string read_operator_page();

// The page with what lies between its two markers written anew.
std::string with_current_table(const std::string& page);

}  // namespace castiron::testing

// Lets GoogleTest show a Dim.
#pragma once

#include <ostream>

#include "compiler/graph/dim.h"

namespace castiron {

inline std::ostream& operator<<(std::ostream& out, const Dim& dim) { return out << dim.to_string(); }

}  // namespace castiron

// Tells what a file is by its content, since a name such as .pt or .pb stands for several things.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

namespace castiron {

// These throw an Error that starts with `subject`, such as "'model.onnx'", and says what the file is instead.

// For what a failed download leaves in a file's place: a Git LFS pointer or a web page.
void refuse_placeholder(std::span<const std::byte> bytes, std::string_view subject);

// For those, an empty file, and every known format that castiron cannot compile.
void refuse_foreign_format(std::span<const std::byte> bytes, std::string_view subject);

}  // namespace castiron

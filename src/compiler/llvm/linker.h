// Turns an object file into a flat image, so that users need no linker.
#pragma once

#include <string_view>

#include "compiler/llvm/codegen.h"

namespace castiron::codegen {

// `object` is a relocatable ELF file for x86-64 or AArch64. Imports, writable data and relocations that
// depend on the load address are an InternalError.
MachineCode link_object(std::string_view object, std::string_view entry_name);

}  // namespace castiron::codegen

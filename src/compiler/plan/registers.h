// Computes symbolic sizes in the registers of an engine's program.
#pragma once

#include <cstdint>
#include <map>
#include <tuple>

#include "compiler/graph/dim.h"
#include "format/engine_generated.h"

namespace castiron::plan {

using Register = uint32_t;

// Appends to the program's setup. Every register is written once, so equal values share one.
class Registers {
 public:
  explicit Registers(format::ProgramT& program) : program_(&program) {}

  // Gives a symbol the size of an input's axis, unless it has one already.
  void bind(const std::string& symbol, uint32_t input, uint32_t axis);

  Register of(const Dim& size);
  Register compute(format::Arithmetic operation, Register left, Register right);

 private:
  Register constant(int64_t value);
  Register of(const Atom& atom);
  Register allocate(int64_t initial);

  format::ProgramT* program_;
  std::map<std::string, Register> symbols_;
  std::map<int64_t, Register> constants_;
  std::map<Dim, Register, Dim::Less> sizes_;
  std::map<std::tuple<format::Arithmetic, Register, Register>, Register> computed_;
};

template <typename Operation>
void append(std::vector<std::unique_ptr<format::InstructionT>>& instructions, Operation operation) {
  instructions.push_back(std::make_unique<format::InstructionT>());
  instructions.back()->operation.Set(std::move(operation));
}

}  // namespace castiron::plan

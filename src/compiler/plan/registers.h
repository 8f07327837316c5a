// Computes symbolic sizes in the registers of an engine's program.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <tuple>

#include "compiler/graph/dim.h"
#include "format/engine_generated.h"

namespace castiron::plan {

using Register = uint32_t;

// What follows from the inputs' shapes is computed in the program's setup, once; what depends on a variable
// is computed in its body, where it is needed.
class Registers {
 public:
  explicit Registers(format::ProgramT& program) : program_(&program) {}

  // Gives a symbol the size of an input's axis, unless it has one already.
  void bind(const std::string& symbol, uint32_t input, uint32_t axis);

  // Whether the inputs' shapes alone decide it.
  bool is_settled(const Dim& size) const;

  // A register for the body to write.
  Register variable();
  // Gives symbols new values, all at once.
  void assign(const std::vector<std::pair<std::string, Register>>& values);
  // To be called wherever a jump lands, since the body's earlier results may be stale or skipped there.
  void forget_variables();

  Register of(const Dim& size);
  Register compute(format::Arithmetic operation, Register left, Register right);

 private:
  Register constant(int64_t value);
  Register of(const Atom& atom);
  Register allocate(int64_t initial);
  void emit(format::Arithmetic operation, Register result, Register left, Register right);

  format::ProgramT* program_;
  std::vector<bool> is_variable_;
  std::map<std::string, Register> symbols_;
  std::map<int64_t, Register> constants_;
  // Each is a pair: settled, then variable.
  std::array<std::map<Dim, Register, Dim::Less>, 2> sizes_;
  std::array<std::map<std::tuple<format::Arithmetic, Register, Register>, Register>, 2> computed_;
};

template <typename Operation>
void append(std::vector<std::unique_ptr<format::InstructionT>>& instructions, Operation operation) {
  instructions.push_back(std::make_unique<format::InstructionT>());
  instructions.back()->operation.Set(std::move(operation));
}

}  // namespace castiron::plan

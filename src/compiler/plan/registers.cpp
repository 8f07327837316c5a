#include "compiler/plan/registers.h"

#include "support/error.h"

namespace castiron::plan {

using format::Arithmetic;

Register Registers::allocate(int64_t initial) {
  program_->constants.push_back(initial);
  return program_->registers++;
}

Register Registers::constant(int64_t value) {
  if (!constants_.contains(value)) constants_[value] = allocate(value);
  return constants_.at(value);
}

void Registers::bind(const std::string& symbol, uint32_t input, uint32_t axis) {
  if (symbols_.contains(symbol)) return;
  format::BindAxisT bind;
  bind.result = symbols_[symbol] = allocate(0);
  bind.input = input;
  bind.axis = axis;
  append(program_->setup, bind);
}

Register Registers::compute(Arithmetic operation, Register left, Register right) {
  const auto [entry, is_new] = computed_.try_emplace({operation, left, right});
  if (is_new) {
    format::ComputeT compute;
    compute.result = entry->second = allocate(0);
    compute.operation = operation;
    compute.left = left;
    compute.right = right;
    append(program_->setup, compute);
  }
  return entry->second;
}

Register Registers::of(const Dim& size) {
  if (size.is_constant()) return constant(size.value());
  if (const auto found = sizes_.find(size); found != sizes_.end()) return found->second;

  std::optional<Register> sum;
  if (size.offset() != 0) sum = constant(size.offset());
  for (const Term& term : size.terms()) {
    std::optional<Register> value;
    if (term.coefficient != 1) value = constant(term.coefficient);
    for (const auto& factor : term.factors) {
      const Register next = of(*factor);
      value = value ? compute(Arithmetic::Mul, *value, next) : next;
    }
    sum = sum ? compute(Arithmetic::Add, *sum, *value) : *value;
  }
  return sizes_[size] = *sum;
}

Register Registers::of(const Atom& atom) {
  const auto binary = [&](Arithmetic operation) {
    const Register left = of(atom.left);
    return compute(operation, left, of(atom.right));
  };
  switch (atom.kind) {
    case Atom::Kind::FloorDiv: return binary(Arithmetic::FloorDiv);
    case Atom::Kind::Mod: return binary(Arithmetic::Mod);
    case Atom::Kind::Min: return binary(Arithmetic::Min);
    case Atom::Kind::Max: return binary(Arithmetic::Max);
    default:
      ensure(symbols_.contains(atom.name), "no input gives the size {}", in_quotes(atom.name));
      return symbols_.at(atom.name);
  }
}

}  // namespace castiron::plan

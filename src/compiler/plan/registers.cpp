#include "compiler/plan/registers.h"

#include <algorithm>

#include "support/error.h"

namespace castiron::plan {

using format::Arithmetic;

Register Registers::allocate(int64_t initial) {
  program_->constants.push_back(initial);
  is_variable_.push_back(false);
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

bool Registers::is_settled(const Dim& size) const {
  return std::ranges::all_of(size.names(), [&](const std::string& name) {
    return symbols_.contains(name) && !is_variable_[symbols_.at(name)];
  });
}

Register Registers::variable() {
  const Register result = allocate(0);
  is_variable_[result] = true;
  return result;
}

void Registers::assign(const std::vector<std::pair<std::string, Register>>& values) {
  std::vector<Register> staged;
  for (const auto& [symbol, value] : values) {
    staged.push_back(values.size() == 1 ? value : variable());
    if (values.size() > 1) emit(Arithmetic::Add, staged.back(), value, constant(0));
  }
  for (size_t i = 0; i < values.size(); ++i) {
    const std::string& symbol = values[i].first;
    if (symbols_.contains(symbol)) {
      forget_variables();
    } else {
      symbols_[symbol] = variable();
    }
    emit(Arithmetic::Add, symbols_.at(symbol), staged[i], constant(0));
  }
}

void Registers::forget_variables() {
  sizes_[1].clear();
  computed_[1].clear();
}

void Registers::emit(Arithmetic operation, Register result, Register left, Register right) {
  format::ComputeT compute;
  compute.result = result;
  compute.operation = operation;
  compute.left = left;
  compute.right = right;
  append(is_variable_[result] ? program_->body : program_->setup, compute);
}

Register Registers::compute(Arithmetic operation, Register left, Register right) {
  const bool varies = is_variable_[left] || is_variable_[right];
  const auto [entry, is_new] = computed_[varies ? 1 : 0].try_emplace({operation, left, right});
  if (is_new) emit(operation, entry->second = varies ? variable() : allocate(0), left, right);
  return entry->second;
}

Register Registers::of(const Dim& size) {
  if (size.is_constant()) return constant(size.value());
  for (const auto& known : sizes_) {
    if (const auto found = known.find(size); found != known.end()) return found->second;
  }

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
  return sizes_[is_variable_[*sum] ? 1 : 0][size] = *sum;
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
      ensure(symbols_.contains(atom.name), "nothing gives the size {}", in_quotes(atom.name));
      return symbols_.at(atom.name);
  }
}

}  // namespace castiron::plan

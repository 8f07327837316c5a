// Dims as text, in Python's notation.
#include "compiler/graph/dim_internal.h"

namespace castiron {
namespace {

using Kind = Atom::Kind;

bool is_division(const Atom& atom) { return atom.kind == Kind::FloorDiv || atom.kind == Kind::Mod; }

std::string operand_text(const Dim& a) {
  const Atom* atom = a.as_atom();
  const bool bare = a.is_constant() || (atom != nullptr && !is_division(*atom));
  return bare ? a.to_string() : "(" + a.to_string() + ")";
}

std::string atom_text(const Atom& atom) {
  if (dims::is_variable(atom)) return atom.name;
  if (is_division(atom)) {
    return operand_text(atom.left) + (atom.kind == Kind::Mod ? " % " : " // ") + operand_text(atom.right);
  }
  return (atom.kind == Kind::Min ? "min(" : "max(") + atom.left.to_string() + ", " + atom.right.to_string() +
         ")";
}

void append_term(std::string& out, int64_t coefficient, std::span<const AtomPtr> factors) {
  const bool negative = coefficient < 0;
  const std::string magnitude = std::to_string(coefficient).substr(negative ? 1 : 0);
  const bool shows_number = factors.empty() || magnitude != "1";
  // -x // 2 would divide the negated value.
  const bool stands_alone = !shows_number && factors.size() == 1 && !(negative && out.empty());

  if (!out.empty()) {
    out += negative ? " - " : " + ";
  } else if (negative) {
    out += '-';
  }
  if (shows_number) out += magnitude;
  for (size_t i = 0; i < factors.size(); ++i) {
    if (shows_number || i > 0) out += '*';
    const Atom& atom = *factors[i];
    out += is_division(atom) && !stands_alone ? "(" + atom_text(atom) + ")" : atom_text(atom);
  }
}

}  // namespace

std::string Dim::to_string() const {
  std::string out;
  for (const Term& term : terms()) append_term(out, term.coefficient, term.factors);
  if (offset_ != 0 || is_constant()) append_term(out, offset_, {});
  return out;
}

std::string shape_text(std::span<const Dim> shape) {
  std::string out = "[";
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (axis > 0) out += ", ";
    out += shape[axis].to_string();
  }
  return out + "]";
}

}  // namespace castiron

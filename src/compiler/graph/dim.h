// Symbolic integers, for both the sizes of tensors and the indices into them.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace castiron {

struct Atom;
struct Term;

// A polynomial over atoms in canonical form, so equal structure means equal value. Immutable, cheap to copy,
// and safe to share between threads. Nothing about it depends on addresses or on the order of creation.
class Dim {
 public:
  Dim() = default;
  Dim(int64_t value) : offset_(value) {}  // NOLINT(google-explicit-constructor): sizes read as numbers

  // A free size, at least 0. Proofs take it to be below 2^48, and a product of sizes to be below 2^62.
  static Dim symbol(std::string name);
  // A position with 0 <= value < extent. Proofs may assume that the extent is at least 1.
  static Dim index(std::string name, const Dim& extent);

  std::optional<int64_t> constant() const;
  bool is_constant() const { return terms().empty(); }
  // The value of a Dim that must be constant.
  int64_t value() const;

  // The Dim is offset() plus the sum of its terms.
  int64_t offset() const { return offset_; }
  std::span<const Term> terms() const;

  // The atom, if the Dim is exactly one atom.
  const Atom* as_atom() const;

  bool depends_on(const std::string& name) const;
  // The names of its symbols and indices, sorted, without those that only bound an index.
  std::vector<std::string> names() const;

  // Replaces each symbol or index for which `replacement` gives a value, and simplifies the result.
  Dim substitute(const std::function<std::optional<Dim>(const Atom&)>& replacement) const;
  // Every name must have a value.
  int64_t evaluate(const std::map<std::string, int64_t>& values) const;

  // "2*batch + 1", "(height + 1) // 2"
  std::string to_string() const;

  // Structural: a total order for maps, which says nothing about magnitude.
  friend bool operator==(const Dim& a, const Dim& b);
  friend std::strong_ordering structural_order(const Dim& a, const Dim& b);
  struct Less {
    bool operator()(const Dim& a, const Dim& b) const { return structural_order(a, b) < 0; }
  };

 private:
  friend class Polynomial;
  int64_t offset_ = 0;
  std::shared_ptr<const std::vector<Term>> terms_;
};

// Both ends are included.
struct DimRange {
  int64_t low = 0;
  int64_t high = 0;
};

struct Atom {
  enum class Kind : uint8_t { Symbol, Index, FloorDiv, Mod, Min, Max };
  Kind kind;
  std::string name;  // of a Symbol or an Index
  Dim left;          // an Index's extent, or the first operand
  Dim right;

  // These follow from the fields above.
  DimRange range;
  int depth = 0;       // greater than that of any atom inside
  int64_t weight = 1;  // how many atoms it takes to write this one out
};

// coefficient * factors[0] * factors[1] * ...
struct Term {
  int64_t coefficient;
  std::vector<std::shared_ptr<const Atom>> factors;
};

// Overflow of a coefficient throws an Error.
Dim operator+(const Dim& a, const Dim& b);
Dim operator-(const Dim& a, const Dim& b);
Dim operator-(const Dim& a);
Dim operator*(const Dim& a, const Dim& b);
inline Dim& operator+=(Dim& a, const Dim& b) { return a = a + b; }
inline Dim& operator*=(Dim& a, const Dim& b) { return a = a * b; }

// Division rounds down and a remainder has its divisor's sign. A zero divisor gives 0 for both; rewrites may
// assume that a symbolic divisor is not zero, so whoever divides by a size that can be must handle that case.
Dim floor_div(const Dim& a, const Dim& b);
Dim mod(const Dim& a, const Dim& b);
// For a positive divisor.
Dim ceil_div(const Dim& a, const Dim& b);
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);

// Constant bounds, found cheaply and not always tight.
DimRange value_range(const Dim& a);

// True only if it holds for every value of the symbols and indices at which no divisor is zero; false also
// means "not known".
bool provably_nonnegative(const Dim& a);
bool provably_at_most(const Dim& a, const Dim& b);
bool provably_less(const Dim& a, const Dim& b);

// The same value with quotients and remainders merged where that shortens it: d*(x/d) + x%d is x.
// It undoes delinearize() once the parts have been multiplied by strides and summed.
Dim recombine(const Dim& a);

using Shape = std::vector<Dim>;

Dim product(std::span<const Dim> sizes);
// The row-major position of `index` in `shape`, and back.
Dim linearize(std::span<const Dim> index, std::span<const Dim> shape);
std::vector<Dim> delinearize(const Dim& position, std::span<const Dim> shape);

Shape to_shape(std::span<const int64_t> sizes);
// The sizes, if all are constant.
std::optional<std::vector<int64_t>> constant_shape(std::span<const Dim> shape);
// "[batch, 3, 224, 224]"
std::string shape_text(std::span<const Dim> shape);

}  // namespace castiron

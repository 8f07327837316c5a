// What a graph needs of its sizes: proved where possible, and otherwise kept as Checks.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/graph/graph.h"
#include "support/error.h"

namespace castiron::graph {

// Text with sizes in it, whose values may be known only at run time.
class Message {
 public:
  // Each "{}" stands for the next argument: a Dim or a Shape.
  template <typename... Args>
  explicit Message(std::string_view pattern, const Args&... arguments) {
    (append_argument(pattern, arguments), ...);
    pieces_.back() += pattern;
  }
  static Message from_values(std::string_view pattern, const std::vector<Dim>& values);

  Check to_check(Dim condition, std::string layer) const;

 private:
  template <typename T>
  void append_argument(std::string_view& pattern, const T& argument) {
    if (advance_past_placeholder(pattern)) append(argument);
  }
  bool advance_past_placeholder(std::string_view& pattern);
  void append(const Dim& size);
  void append(const Shape& shape);

  std::vector<std::string> pieces_ = {""};
  std::vector<Dim> values_;
};

// A Check's message with its sizes as expressions, or as numbers if `symbols` gives their values.
std::string check_message(const Check& check, const std::map<std::string, int64_t>* symbols = nullptr);

// "layer 'conv1': message", or just the message if the layer has no name.
std::string in_layer(std::string_view layer, std::string_view message);

class Requirements {
 public:
  // Names the checks and errors that follow.
  void set_layer(std::string name) { layer_ = std::move(name); }
  const std::string& layer() const { return layer_; }

  // Whether `condition` >= 0 in every run that passes the checks so far.
  bool holds(const Dim& condition) const;
  // Records that the checks so far imply `condition` >= 0.
  void assume(const Dim& condition);

  void require(const Dim& condition, const Message& message);
  void require_equal(const Dim& a, const Dim& b, const Message& message);
  // Requires that `size` is 1 or `target`.
  void require_broadcastable(const Dim& size, const Dim& target, const Message& message);
  void add_check(Check check);

  // Throws the user's Error.
  template <typename... Args>
  void expect(bool satisfied, fmt::string_view pattern, const Args&... arguments) const {
    if (!satisfied) fail(text(pattern, arguments...));
  }
  [[noreturn]] void fail(const std::string& message) const;

  // For an inner graph: the same layer and knowledge, and no checks yet.
  Requirements nested() const;
  // Makes a requirement that provably fails pass, to learn the types in a graph that will never run.
  void overlook_failures() { overlooks_failures_ = true; }

  const std::vector<Check>& checks() const { return checks_; }
  std::vector<Check> take_checks() { return std::move(checks_); }

 private:
  bool is_assumed(const Dim& condition) const;

  std::string layer_;
  bool overlooks_failures_ = false;
  std::vector<Check> checks_;
  // For a sum of terms, the least offset that is known to make it nonnegative.
  std::map<Dim, int64_t, Dim::Less> least_offsets_;
};

}  // namespace castiron::graph

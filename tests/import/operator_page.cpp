#include "import/operator_page.h"

#include <fstream>
#include <map>
#include <set>
#include <sstream>

#include "compiler/import/onnx/operator_table.h"
#include "support/error.h"

namespace castiron::testing {
namespace {

constexpr std::string_view kStart = "<!-- generated: build the target operator_table -->\n";
constexpr std::string_view kEnd = "<!-- end of generated -->\n";

std::string table() {
  std::string rows;
  std::set<std::string_view> names;
  for (const auto& [title, operators] : onnx::families()) {
    std::map<std::string_view, int64_t> first_opsets;
    for (const onnx::Operator& row : operators) {
      int64_t& first = first_opsets.try_emplace(row.name, row.since).first->second;
      first = std::min(first, row.since);
      names.insert(row.name);
    }
    std::vector<std::string> entries;
    for (const auto& [name, first] : first_opsets)
      entries.push_back(first > 1 ? text("`{}` {}", name, first) : text("`{}`", name));
    rows += text("| {} | {} |\n", title, join(entries));
  }
  return text(
      "castiron reads {} operators, in opsets up to {}. A number is the first opset "
      "in which an\n"
      "operator is read.\n\n| Family | Operators |\n|---|---|\n{}\n",
      names.size(), onnx::kNewestOpset, rows);
}

}  // namespace

std::string read_operator_page() {
  std::ostringstream page;
  page << std::ifstream(OPERATORS_PAGE).rdbuf();
  return page.str();
}

std::string with_current_table(const std::string& page) {
  const size_t start = page.find(kStart);
  const size_t end = page.find(kEnd, start);
  ensure(end != std::string::npos, "{} has lost the markers of its table", OPERATORS_PAGE);
  return page.substr(0, start + kStart.size()) + table() + page.substr(end);
}

}  // namespace castiron::testing

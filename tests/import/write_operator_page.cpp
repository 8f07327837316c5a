// Brings the table in docs/operators.md up to date.
#include <fstream>

#include "import/operator_page.h"

int main() {
  const std::string page = castiron::testing::with_current_table(castiron::testing::read_operator_page());
  return std::ofstream(OPERATORS_PAGE) << page << std::flush ? 0 : 1;
}

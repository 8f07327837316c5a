#include <csignal>
#include <exception>
#include <new>

#include "castiron/runtime.hpp"
#include "cli/command_line.h"
#include "cli/console.h"

namespace castiron::cli {
namespace {

constexpr int kDone = 0;
constexpr int kFailed = 1;
constexpr int kWrongUsage = 2;

int report(const char* problem, int status) {
  tell(text("error: {}", problem));
  return status;
}

int run_command_line(int count, const char* const* words) {
  try {
    if (const auto invocation = parse_command_line(count, words)) invocation->command(invocation->options);
    flush_results();
    return kDone;
  } catch (const UsageError& error) {
    return report(error.what(), kWrongUsage);
  } catch (const Error& error) {
    return report(error.what(), kFailed);
  } catch (const runtime::Error& error) {
    return report(error.what(), kFailed);
  } catch (const std::bad_alloc&) {
    return report("out of memory", kFailed);
  } catch (const std::exception& error) {
    return report(InternalError(error.what()).what(), kFailed);
  }
}

}  // namespace
}  // namespace castiron::cli

int main(int count, char** words) {
  // A file beyond the size limit is then an error like any other.
  std::signal(SIGXFSZ, SIG_IGN);
  return castiron::cli::run_command_line(count, words);
}

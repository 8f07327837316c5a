// The user's mistake is an Error; our bug is an InternalError. Nothing aborts.
#pragma once

#include <cstdint>
#include <exception>
#include <string>

#include "support/text.h"

#define CASTIRON_EXPORT __attribute__((visibility("default")))

namespace castiron {

enum class ErrorKind : uint8_t {
  InvalidArgument = 1,  // an option, a target string, a null pointer
  InvalidModel,         // a model file that is damaged or contradicts itself
  Unsupported,          // a valid model that castiron cannot compile
  InvalidInput,         // a tensor that does not fit the model
  InvalidEngine,        // an engine file that is damaged or from a later format
  NoUsableDevice,       // no variant of the engine runs on this machine
  Io,
  OutOfMemory,
  Cancelled,
  Internal,
};

class CASTIRON_EXPORT Error : public std::exception {
 public:
  // `message` says what happened, in lower case and with the values; `hint` says what to do next.
  Error(ErrorKind kind, std::string message, std::string hint = {});

  ErrorKind kind() const noexcept { return kind_; }
  const std::string& message() const noexcept { return message_; }
  const std::string& hint() const noexcept { return hint_; }

  // The message, then the hint on a line of its own.
  const char* what() const noexcept override { return full_text_.c_str(); }

 private:
  ErrorKind kind_;
  std::string message_;
  std::string hint_;
  std::string full_text_;
};

class CASTIRON_EXPORT InternalError : public Error {
 public:
  explicit InternalError(const std::string& message);
};

// States an invariant of ours. It never guards what a user can get wrong.
template <typename... Args>
void ensure(bool holds, fmt::string_view pattern, const Args&... arguments) {
  if (!holds) [[unlikely]] {
    throw InternalError(text(pattern, arguments...));
  }
}

}  // namespace castiron

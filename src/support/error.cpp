#include "support/error.h"

#include <utility>

namespace castiron {

Error::Error(ErrorKind kind, std::string message, std::string hint)
    : kind_(kind),
      message_(std::move(message)),
      hint_(std::move(hint)),
      full_text_(hint_.empty() ? message_ : text("{}\n  hint: {}", message_, hint_)) {}

InternalError::InternalError(const std::string& message)
    : Error(ErrorKind::Internal, "internal error: " + message,
            "this is a bug in castiron; please report it with the model and the options") {}

}  // namespace castiron

#include "compiler/import/ops/object.h"

#include "compiler/import/ops/run_time.h"

namespace castiron::ops {

Object Object::nothing(graph::Builder& builder) {
  return Object().present_if({builder, builder.scalar(DType::Bool, 0)});
}

Object Object::present_if(Expr presence) const {
  Object optional = *this;
  optional.presence_ = presence;
  return optional;
}

Expr Object::presence(graph::Builder& builder) const {
  return presence_ ? *presence_ : Expr(builder, builder.scalar(DType::Bool, 1));
}

Object Object::unwrapped(const std::string& subject) const {
  if (!presence_) return *this;
  const std::string message = subject + " is an optional that is empty";
  if (std::holds_alternative<std::monostate>(content_)) throw presence_->invalid(message);
  require(*presence_, message);
  Object plain = *this;
  plain.presence_.reset();
  return plain;
}

}  // namespace castiron::ops

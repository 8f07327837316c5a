// An open engine: what its runners share.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "castiron/runtime.h"
#include "format/container.h"
#include "runtime/fork.h"
#include "runtime/loaded_variant.h"
#include "runtime/signature.h"
#include "runtime/thread_pool.h"
#include "runtime/variant_choice.h"

namespace castiron::runtime {

// Safe to share between threads.
class Engine {
 public:
  explicit Engine(format::EngineReader reader);

  const format::EngineReader& reader() const { return reader_; }
  const std::vector<castiron_tensor_spec>& inputs() const { return inputs_.specs(); }
  const std::vector<castiron_tensor_spec>& outputs() const { return outputs_.specs(); }
  const Signature& input_signature() const { return inputs_; }
  const Signature& output_signature() const { return outputs_; }
  // Best first.
  const std::vector<castiron_variant>& variants() const { return variants_; }

  // The position of the variant called `name`, or of the best usable one if `name` is empty.
  size_t choose(std::string_view name) const { return choose_variant(reader_.metadata(), ranked_, name); }

  // The first call for a variant loads it, on `pool`; it then lives as long as the engine.
  const LoadedVariant& load(size_t variant, ThreadPool& pool) const;

 private:
  format::EngineReader reader_;
  Signature inputs_;
  Signature outputs_;
  std::vector<RankedVariant> ranked_;
  std::vector<castiron_variant> variants_;

  mutable ForkSafeMutex loading_;
  mutable std::vector<std::unique_ptr<const LoadedVariant>> loaded_;
};

}  // namespace castiron::runtime

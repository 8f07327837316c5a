// Ends a run early, at the wish of another thread or of the caller's own callback.
#pragma once

#include <atomic>
#include <cstdint>

namespace castiron::runtime {

class Interruption {
 public:
  using Callback = bool (*)(void* context);

  explicit Interruption(Callback should_stop = nullptr, void* context = nullptr)
      : should_stop_(should_stop), context_(context) {}

  // Begins a call, unless one is in progress.
  bool try_begin();
  void end() { state_.store(State::Idle, std::memory_order_release); }

  // Does nothing between calls. Any thread or signal handler may call it.
  void cancel() {
    State running = State::Running;
    state_.compare_exchange_strong(running, State::Cancelled, std::memory_order_relaxed);
  }

  // Only for the thread that began the call. Once true, it stays so until the call ends.
  bool wanted() {
    if (should_stop_ != nullptr) ask_now_and_then();
    return state_.load(std::memory_order_relaxed) == State::Cancelled;
  }

  void throw_if_wanted() {
    if (wanted()) [[unlikely]] {
      throw_cancelled();
    }
  }

 private:
  enum class State : uint8_t { Idle, Running, Cancelled };

  void ask_now_and_then();
  [[noreturn]] static void throw_cancelled();

  std::atomic<State> state_ = State::Idle;
  Callback should_stop_;
  void* context_;
  int64_t next_question_ = 0;  // in milliseconds; 0 until the clock has been read
  uint64_t callers_float_mode_ = 0;
};

}  // namespace castiron::runtime

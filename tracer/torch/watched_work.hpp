#pragma once

#include <torch/csrc/autograd/engine.h>

#include <atomic>
#include <memory>
#include <torch/csrc/distributed/c10d/Work.hpp>
#include <utility>

#include "tracer/interface.hpp"

namespace doctor::tracer {

// DDP waits for its buckets' futures in a callback at the end of backward, where no Work sees it. Ours
// is queued ahead of that one and destroyed with it, so it spans the same wait.
class WaitAtEndOfBackward {
 public:
  static void watch(Ticket ticket) {
    if (torch::autograd::get_current_graph_task_id() < 0) return;
    torch::autograd::Engine::get_default_engine().queue_callback(
        [wait = std::make_shared<WaitAtEndOfBackward>(ticket)] { wait->begin(); });
  }

  explicit WaitAtEndOfBackward(Ticket ticket) : ticket_(ticket) {}
  WaitAtEndOfBackward(const WaitAtEndOfBackward&) = delete;
  WaitAtEndOfBackward& operator=(const WaitAtEndOfBackward&) = delete;
  ~WaitAtEndOfBackward() {
    if (begun_) nccl_doctor_end_wait(ticket_, Outcome::unknown);
  }

 private:
  void begin() {
    begun_ = true;
    nccl_doctor_begin_wait(ticket_, false);
  }

  Ticket ticket_;
  bool begun_ = false;
};

// Stands in for a back end's Work, to see who waits for it, and forwards everything.
//
// Work's virtual methods vary with the PyTorch version. This is a template, and omits `override` where
// they do, so that a method which this version lacks is never compiled. The build refuses a PyTorch
// whose Work has a virtual method that is not named here.
template <typename Work = c10d::Work>
class WatchedWork final : public Work {
 public:
  WatchedWork(c10::intrusive_ptr<Work> work, Ticket ticket, const Call& call, bool tracked)
      : Work(-1, work->retrieveOpType()),
        work_(std::move(work)),
        ticket_(ticket),
        call_(call),
        tracked_(tracked) {}

  ~WatchedWork() override {
    if (!tracked_ && !closed_.load(std::memory_order_relaxed)) nccl_doctor_close(ticket_);
  }

  bool wait(std::chrono::milliseconds timeout) override {
    const bool timed = timeout != kNoTimeout;
    nccl_doctor_begin_wait(ticket_, timed);
    bool done = false;
    try {
      done = work_->wait(timeout);
    } catch (...) {
      // When only the caller's patience ran out, the operation goes on and will report for itself.
      nccl_doctor_end_wait(ticket_, timed && tracked_ ? Outcome::unknown : Outcome::failed);
      throw;
    }
    const bool completed = done && (call_.flags & op_flag::kDetached) == 0;
    nccl_doctor_end_wait(ticket_, completed ? Outcome::completed : Outcome::unknown);
    closed_.store(completed, std::memory_order_relaxed);
    if (done && call_.kind == OpKind::recv && std::exchange(call_.peer, 0) == kAnyPeer) {
      nccl_doctor_count_received(call_.group, work_->sourceRank(), call_.tag);
    }
    return done;
  }

  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    nccl_doctor_update_open(ticket_, open_flag::kUnwatched, 0);
    if (tracked_) WaitAtEndOfBackward::watch(ticket_);
    return work_->getFuture();
  }

  bool isCompleted() override {
    nccl_doctor_update_open(ticket_, open_flag::kUnwatched, 0);
    return work_->isCompleted();
  }

  bool isSuccess() const override { return work_->isSuccess(); }
  std::exception_ptr exception() const override { return work_->exception(); }
  int sourceRank() const override { return work_->sourceRank(); }
  std::vector<at::Tensor> result() override { return work_->result(); }
  void synchronize() override { work_->synchronize(); }
  void abort() override { work_->abort(); }
  float getDuration() const override { return work_->getDuration(); }
  std::uint64_t getSequencenumber() const override { return work_->getSequencenumber(); }

  // NOLINTBEGIN(modernize-use-override)
  void blockCurrentStream() { work_->blockCurrentStream(); }
  c10::intrusive_ptr<c10::ivalue::Future> getFutureResult() { return work_->getFutureResult(); }
  bool hasFutureResult() const { return work_->hasFutureResult(); }
  std::chrono::milliseconds getTimeout() const { return work_->getTimeout(); }
  // NOLINTEND(modernize-use-override)

 private:
  c10::intrusive_ptr<Work> work_;
  Ticket ticket_;
  Call call_;
  bool tracked_;
  std::atomic<bool> closed_{false};
};

}  // namespace doctor::tracer

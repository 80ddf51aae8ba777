// The profiler plugin that the job would have had without us. NCCL loads only one, so we call that one as
// NCCL would have, with its own contexts and handles, and only for the events that it asks for.
#pragma once

#include <atomic>

#include "tracer/nccl/abi.hpp"

namespace doctor::nccl {

inline constexpr auto kPluginName = std::to_array("nccl-doctor");

struct InitArguments {
  int version;
  std::uint64_t hash;
  const char* name;
  int nodes;
  int size;
  int rank;
  void* logger;
};

class ChainedPlugin {
 public:
  // Looks for it as NCCL does. Null if there is none that this NCCL and we can both use.
  static ChainedPlugin* load(int nccl_version);

  // Returns whether it has taken the communicator.
  bool init(void** context, const InitArguments& arguments);
  // It may change this at any time.
  int mask() { return std::atomic_ref(mask_).load(std::memory_order_relaxed); }
  // The descriptor's parent and group are already its own handles.
  void* start_event(void* context, Descriptor descriptor);
  void stop_event(void* handle) const { events_->stop_event(handle); }
  void record_state(void* handle, int state, void* arguments) const {
    events_->record_state(handle, state, arguments);
  }
  void finalize(void* context) const { events_->finalize(context); }

 private:
  const ProfilerV4* v4_ = nullptr;
  const ProfilerV5* events_ = nullptr;  // the two tables differ only in init
  bool translates_ = false;             // from version 5 to 4
  int mask_ = 0;
};

}  // namespace doctor::nccl

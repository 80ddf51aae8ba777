// A word of pinned shared memory that a stream sets when it gets to a certain point. Another process can
// read it while this one is stuck.
//
// The stream writes it itself, with no kernel: a kernel's first launch can wait for those that are running,
// and it would need room on a GPU that NCCL may have filled.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/driver.hpp"

namespace doctor::cuda {

class StreamMarker {
 public:
  StreamMarker() = default;

  // For the thread's current device. `word` lies in `pages`, which are pinned if they are not yet. Pinning
  // may wait for the device, so make a marker before the work that it is to watch.
  StreamMarker(std::span<std::byte> pages, void* word) {
    const Driver& driver = Driver::get();
    int device = 0;
    int can_write = 0;
    if (!driver.current_device(&device) || !driver.attribute(&can_write, kCanWrite64Bits, device) ||
        can_write == 0)
      return;
    // In the default mode, pinning would spoil a capture on another thread.
    int mode = kRelaxedCapture;
    if (!driver.exchange_capture_mode(&mode)) return;
    if (!driver.address_of(&address_, word, 0)) {
      driver.pin(pages.data(), pages.size(), kPortableAndMapped);
      if (!driver.address_of(&address_, word, 0)) address_ = 0;
    }
    driver.exchange_capture_mode(&mode);
  }

  // Returns whether the stream will set the word. A graph would set the same value at every replay, so a
  // stream that is being captured is left alone.
  bool place(void* stream, std::uint64_t value) const {
    const Driver& driver = Driver::get();
    return address_ != 0 && !driver.may_be_capturing(stream) && driver.write(stream, address_, value, 0);
  }

 private:
  DevicePointer address_ = 0;
};

}  // namespace doctor::cuda

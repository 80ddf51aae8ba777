#pragma once

#include <chrono>

namespace doctor {

// Two looks this far apart must agree before a rank's absence from something counts as proof.
constexpr std::chrono::milliseconds kSecondLook{250};

// A wait this long is announced as a suspected stall.
constexpr std::chrono::seconds kStallWarning{10};

}  // namespace doctor

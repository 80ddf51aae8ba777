#include "tracer/nccl/handles.hpp"

#include <gtest/gtest.h>

namespace doctor::nccl {
namespace {

using Numbers = Handles<std::uint64_t, 64, 0xd0>;

TEST(Handles, AnEventThatHasNotStoppedOutlastsAnyNumberOfOthers) {
  Numbers handles;
  const void* stopped = handles.add(1);
  handles.close(stopped);
  EXPECT_EQ(handles.find(stopped), 1);
  const void* in_flight = handles.add(2);
  for (int i = 0; i < 1000; ++i) handles.close(handles.add(3));
  EXPECT_EQ(handles.find(stopped), std::nullopt);
  EXPECT_EQ(handles.find(in_flight), 2);
}

TEST(Handles, EventsThatNeverStopLeaveRoomForNewOnes) {
  Numbers handles;
  for (std::uint64_t i = 0; i < 1000; ++i) EXPECT_EQ(handles.find(handles.add(i)), i);
}

}  // namespace
}  // namespace doctor::nccl

// One job from our own traces and from the dumps and logs that lie beside them.
//
// The two number groups and operations differently, and only one of them has a clock, so one is authoritative
// for what the ranks issued. That is the trace, unless the others show a failure on a rank that it lacks, as
// when one host of several ran under `run`. The other adds what it alone knows.
#pragma once

#include "analyzer/model.hpp"

namespace doctor {

Evidence merge(Evidence traced, Evidence untraced);

}  // namespace doctor

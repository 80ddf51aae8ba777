#pragma once

#include "analyzer/diagnose/situation.hpp"

namespace doctor {

// A mistake in the program comes back, and an accident of a machine may not. Scripts requeue on this, so
// where the evidence shows neither it is `unknown`.
Retry after_exception(const std::string& type);
Retry judge_retry(const Situation& situation, const Finding& finding);

}  // namespace doctor

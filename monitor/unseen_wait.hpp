// A wait for ranks on hosts that this monitor does not hear from gives no finding. It is still worth a word.
#pragma once

#include <string>

#include "analyzer/model.hpp"

namespace doctor {

class UnseenWait {
 public:
  // What to say, once for each long wait. It is empty at other times.
  std::string news(const Evidence& evidence);

 private:
  bool told_ = false;
};

}  // namespace doctor

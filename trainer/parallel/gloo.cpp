#include <cstdlib>
#include <sstream>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "trainer/parallel/backends.hpp"

namespace doctor::train {

c10::intrusive_ptr<c10d::Backend> make_gloo(const BackendRequest& request) {
  using Gloo = c10d::ProcessGroupGloo;
  auto options = Gloo::Options::create(request.timeout);
  options->group_name = request.name;
  options->global_ranks_in_group = request.members;
  const char* interfaces = std::getenv("GLOO_SOCKET_IFNAME");
  std::istringstream names(interfaces != nullptr ? interfaces : "");
  for (std::string name; std::getline(names, name, ',');)
    options->devices.push_back(Gloo::createDeviceForInterface(name));
  if (options->devices.empty())
    options->devices.push_back(request.one_host ? Gloo::createDeviceForHostname("127.0.0.1")
                                                : Gloo::createDefaultDevice());
  return c10::make_intrusive<Gloo>(request.store, request.rank, static_cast<int>(request.members.size()),
                                   options);
}

}  // namespace doctor::train

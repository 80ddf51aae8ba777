// The double's RAS service, on the loopback interface.
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstring>

#include "tests/nccl/double/communicator.hpp"

namespace {

constexpr std::string_view kStatus =
    "Job summary\n===========\n\n  3 processes\n\nErrors\n======\n\nINCOMPLETE\n  The double's link is "
    "down\n\nWarnings\n========\n\n";

void answer(int listener) {
  while (true) {
    const int client = accept(listener, nullptr, nullptr);
    std::array<char, 64> request{};
    if (recv(client, request.data(), request.size() - 1, 0) > 0 &&
        request.data() == std::string_view("STATUS\n"))
      send(client, kStatus.data(), kStatus.size(), MSG_NOSIGNAL);
    close(client);
  }
}

}  // namespace

void serve_ras() {
  static std::atomic<bool> serving{false};
  const char* address = std::getenv("NCCL_RAS_ADDR");
  if (address == nullptr || serving.exchange(true)) return;
  const int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const int yes = 1;
  for (const int option : {SO_REUSEADDR, SO_REUSEPORT})
    setsockopt(listener, SOL_SOCKET, option, &yes, sizeof yes);
  const sockaddr_in place{.sin_family = AF_INET,
                          .sin_port = htons(std::atoi(std::strrchr(address, ':') + 1)),
                          .sin_addr = {htonl(INADDR_LOOPBACK)}};
  if (bind(listener, reinterpret_cast<const sockaddr*>(&place), sizeof place) != 0 ||
      listen(listener, 4) != 0)
    std::abort();
  std::thread(answer, listener).detach();
}

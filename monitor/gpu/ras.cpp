#include "monitor/gpu/ras.hpp"

#include <fmt/format.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <chrono>
#include <cstdlib>
#include <memory>

namespace doctor {
namespace {

constexpr std::size_t kMaxStatus = 64 << 10;
constexpr std::chrono::seconds kPatience{10};

Descriptor connect_to(const std::string& address) {
  const std::size_t colon = address.rfind(':');
  if (colon == std::string::npos) return Descriptor();
  std::string host = address.substr(0, colon);
  std::erase_if(host, [](char letter) { return letter == '[' || letter == ']'; });
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), address.c_str() + colon + 1, &hints, &found) != 0) return Descriptor();
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owned(found, freeaddrinfo);
  for (; found != nullptr; found = found->ai_next) {
    Descriptor server(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const timeval patience{.tv_sec = kPatience.count()};
    for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
      setsockopt(server.get(), SOL_SOCKET, option, &patience, sizeof patience);
    if (connect(server.get(), found->ai_addr, found->ai_addrlen) == 0) return server;
  }
  return Descriptor();
}

}  // namespace

// A socket that is bound and does not listen keeps the port from others, and lets NCCL share it.
RasAddress::RasAddress() {
  if (const char* users = std::getenv("NCCL_RAS_ADDR")) {
    text_ = users;
    return;
  }
  reservation_ = Descriptor(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in place{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&place);
  socklen_t size = sizeof place;
  // Shared only once it is ours, or the kernel might pick a port that another job shares.
  if (bind(reservation_.get(), generic, size) != 0 || getsockname(reservation_.get(), generic, &size) != 0)
    return;
  const int yes = 1;
  for (const int option : {SO_REUSEADDR, SO_REUSEPORT})
    setsockopt(reservation_.get(), SOL_SOCKET, option, &yes, sizeof yes);
  text_ = fmt::format("127.0.0.1:{}", ntohs(place.sin_port));
}

std::string ras_status(const std::string& address) {
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  const Descriptor server = connect_to(address);
  if (!server || !write_all(server.get(), "STATUS\n")) return "";
  std::string status;
  std::array<char, 4096> block{};
  while (status.size() < kMaxStatus && std::chrono::steady_clock::now() < deadline) {
    const ssize_t size = read(server.get(), block.data(), block.size());
    if (size <= 0) break;
    status.append(block.data(), static_cast<std::size_t>(size));
  }
  return status.substr(0, kMaxStatus);
}

}  // namespace doctor

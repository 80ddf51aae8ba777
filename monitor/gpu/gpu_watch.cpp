#include "monitor/gpu/gpu_watch.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <csignal>

#include "analyzer/report/finding_json.hpp"
#include "analyzer/thresholds.hpp"
#include "monitor/gpu/nvml.hpp"
#include "monitor/gpu/ras.hpp"

namespace doctor {
namespace {

using namespace std::chrono_literals;

constexpr int kListenMilliseconds = 500;
constexpr Duration kAskAgainAfter = 60s;
constexpr std::size_t kMaxFaults = 256;

void tell(int link, const Json& message) {
  write_all(link, message.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n');
}

// Each byte from the monitor asks for the status, and the end of them for a last look.
void serve(int link, const std::string& ras_address) {
  Nvml nvml;
  for (bool last = false; !last;) {
    pollfd request{.fd = link, .events = POLLIN};
    if (char byte = 0; poll(&request, 1, kListenMilliseconds) > 0) {
      last = read(link, &byte, 1) != 1;
      if (!last) tell(link, {{"ras", ras_status(ras_address)}});
    }
    for (const auto& [gpu, what] : nvml.faults()) tell(link, {{"gpu", gpu}, {"what", what}});
  }
}

// The status is of use only where an operation does not finish. Asking sends a message to every rank.
bool is_stalled(const Evidence& evidence, Time now) {
  const Duration patience = std::min<Duration>(kStallWarning, evidence.run.stall_timeout) / 2;
  return std::ranges::any_of(evidence.ranks, [&](const Rank& rank) {
    if (rank.ended || rank.device.settings.empty() || now - rank.last_progress < patience) return false;
    return !rank.open.empty() ||
           std::ranges::count(rank.history, DeviceState::running, &Operation::device) > 0;
  });
}

}  // namespace

GpuWatch::GpuWatch(const std::string& ras_address) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return;
  Descriptor ours(ends[0]);
  const Descriptor theirs(ends[1]);
  const pid_t monitor = getpid();
  child_ = fork();
  if (child_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NAME, "doctor-gpus");
    ours = Descriptor();
    try {
      if (getppid() == monitor) serve(theirs.get(), ras_address);
    } catch (const std::exception&) {
      _exit(1);  // unwinding further would run the monitor's destructors
    }
    _exit(0);
  }
  if (child_ > 0) link_ = std::move(ours);
}

// While the link is open the child cannot have been reaped, so the pid is still its own.
GpuWatch::~GpuWatch() {
  pollfd link{.fd = link_.get()};
  if (link_ && poll(&link, 1, 0) == 0) kill(child_, SIGKILL);
}

bool GpuWatch::receive(RunFacts& facts) {
  std::array<char, 16384> block{};
  while (link_) {
    const ssize_t size = recv(link_.get(), block.data(), block.size(), MSG_DONTWAIT);
    if (size < 0 && errno == EAGAIN) break;
    if (size <= 0) link_ = Descriptor();
    if (size > 0) received_.append(block.data(), static_cast<std::size_t>(size));
  }
  bool news = false;
  for (std::size_t end = 0; (end = received_.find('\n')) != std::string::npos; received_.erase(0, end + 1)) {
    const Json message = Json::parse(received_.substr(0, end));
    if (message.contains("ras")) {
      facts.ras_status = message["ras"];
      news = true;
    } else if (const GpuFault fault{message["gpu"], message["what"]};
               facts.gpu_faults.size() < kMaxFaults && std::ranges::count(facts.gpu_faults, fault) == 0) {
      facts.gpu_faults.push_back(fault);
      news = true;
    }
  }
  return news;
}

bool GpuWatch::tick(Evidence& evidence, Time now) {
  const bool moved_since = std::ranges::all_of(evidence.ranks, [&](const Rank& rank) {
    return rank.device.settings.empty() || rank.last_progress > asked_;
  });
  if (moved_since) evidence.run.ras_status.clear();
  if (link_ && (moved_since || now - asked_ >= kAskAgainAfter) && is_stalled(evidence, now)) {
    asked_ = now;
    send(link_.get(), "?", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
  }
  return receive(evidence.run);
}

void GpuWatch::finish(RunFacts& facts) {
  shutdown(link_.get(), SHUT_WR);
  pollfd closed{.fd = link_.get()};
  if (link_) poll(&closed, 1, kListenMilliseconds);
  receive(facts);
}

}  // namespace doctor

#include "monitor/signals.hpp"

#include <poll.h>
#include <sys/signalfd.h>

#include <system_error>

namespace doctor {

Signals::Signals() {
  sigset_t taken;
  sigemptyset(&taken);
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2}) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    if (action.sa_handler != SIG_IGN) sigaddset(&taken, number);  // as nohup leaves SIGHUP
  }
  std::signal(SIGCHLD, SIG_DFL);
  sigaddset(&taken, SIGCHLD);
  events_ = Descriptor(signalfd(-1, &taken, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!events_) throw std::system_error(errno, std::generic_category(), "signalfd");

  // Blocked rather than ignored, because the job would inherit that.
  sigaddset(&taken, SIGPIPE);
  sigaddset(&taken, SIGXFSZ);
  sigprocmask(SIG_BLOCK, &taken, &original_mask_);
}

std::vector<Signal> Signals::wait(Duration timeout, const std::vector<int>& descriptors) {
  std::vector<pollfd> watched{{events_.get(), POLLIN, 0}};
  for (const int descriptor : descriptors) watched.push_back({descriptor, POLLIN, 0});
  poll(watched.data(), watched.size(), static_cast<int>(timeout / std::chrono::milliseconds(1)));

  std::vector<Signal> signals;
  for (signalfd_siginfo info{}; read(events_.get(), &info, sizeof info) == sizeof info;) {
    const auto number = static_cast<int>(info.ssi_signo);
    // On a hang-up the kernel tells only the session's leader.
    const bool only_to_us = number == SIGHUP && getsid(0) == getpid();
    if (number != SIGCHLD) signals.push_back({number, info.ssi_code == SI_KERNEL && !only_to_us});
  }
  return signals;
}

}  // namespace doctor
